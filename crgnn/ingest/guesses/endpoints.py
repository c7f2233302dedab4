"""Which columns of an edge table are the endpoints.

They are the first two, unless those are flawed or another pair shares its ids. Only clear evidence
moves them: any other conflict is an error that names the flags.
"""

from itertools import combinations

from crgnn.ingest.file_formats import for_adjacency_lists
from crgnn.ingest.guesses.column_evidence import FEWEST_ROWS, Flaw, may_list_neighbours
from crgnn.ingest.guesses.endpoint_evidence import MOST, NEARLY_ALL, SOME, EndpointEvidence, Pair
from crgnn.ingest.guesses.headers import Columns
from crgnn.ingest.schema_sections import EdgeSection
from crgnn.tables import column_names as names
from crgnn.tables.table import Table
from crgnn.wording import listed, option, quoted

_MOST_COLUMNS = 50
_COARSER = 3  # A graph has at least this many times as many nodes as kinds of edge.


def find_endpoints(
    table: Table, section: EdgeSection, known_nodes: Columns, directed: bool
) -> tuple[Pair, bool]:
    """The source and the target, and whether the evidence moved them from their usual places."""
    source, target = (
        None if column is None else table.find(column)
        for column in (section.source_column, section.target_column)
    )
    given = [at for at in (source, target) if at is not None]
    named = {role: getattr(section, role) for role in section.COLUMN_KEYS[2:]}
    others = {role: table.find(column) for role, column in named.items() if column is not None}
    if len(set(given)) < len(given):
        raise ValueError(f"{option('source_column')} and {option('target_column')} are one column")
    for role, at in others.items():
        if at in given or len(table.columns) - len(others) < 2:
            raise ValueError(f"{option(role)} names a column of ids in {table.source}")
        if (first := next(other for other in others if others[other] == at)) != role:
            raise ValueError(f"{option(first)} and {option(role)} are one column")
    if source is not None and target is not None:
        return (source, target), False

    free = _free_columns(table, [*given, *others.values()], 2 - len(given))
    choice = _Choice(EndpointEvidence(table, given, free, known_nodes), given, free)
    _check_is_no_list(table, choice.evidence, choice.usual)
    endpoints = choice.settle()
    moved, reverse = endpoints != choice.usual, (endpoints[1], endpoints[0])
    if not given and reverse in choice.evidence.named_pairs:
        if not moved and directed:
            raise _doubt(table, "the first column is named like a target", reverse)
        return reverse if moved else endpoints, moved
    return endpoints if target is None else reverse, moved


def _free_columns(table: Table, taken: list[int], needed: int) -> list[int]:
    free = [
        at
        for at, name in enumerate(table.names)
        if at not in taken and not names.is_weight_name(name) and not table.is_opaque(at)
    ]
    numbered = table.header is not None and (
        names.is_row_number_name(table.header[0])
        or (names.is_counter_name(table.header[0]) and table.counts_rows(0))
    )
    if numbered and 0 in free and len(free) > needed:
        free.remove(0)
    if len(free) < needed:
        raise _doubt(table, "too few of them can hold ids")
    return free[:_MOST_COLUMNS]


def _check_is_no_list(table: Table, evidence: EndpointEvidence, pair: Pair) -> None:
    for at, other in (pair, pair[::-1]):
        if evidence.lists_ids_of(at, other):
            raise _doubt(
                table, f"{quoted(evidence.samples[at][0])} is made of other ids", lists=True
            )


def _doubt(table: Table, why: str, likely: Pair | None = None, lists: bool = False) -> ValueError:
    guess = f", perhaps {listed([table.names[at] for at in likely])}" if likely else ""
    hint = for_adjacency_lists() * (lists or may_list_neighbours(table))
    return ValueError(
        f"{table.source} has the columns {listed(table.names)}, and {why}: name an edge's "
        f"endpoints with {option('source_column')} and {option('target_column')}{guess}{hint}"
    )


class _Choice:
    """Between the usual pair and its rivals. In a pair, a column that the user gave comes first."""

    def __init__(self, evidence: EndpointEvidence, given: list[int], free: list[int]) -> None:
        self.evidence, self.table, self.given, self.free = evidence, evidence.table, given, free
        first, second, *_ = given + free
        self.usual = (first, second)
        self.named_rival = self._find_named_rival()

    def settle(self) -> Pair:
        evidence, usual = self.evidence, self.usual
        if self.named_rival:
            return self._judge_named(self.named_rival)
        timed = any(evidence.looks(at) in (Flaw.DATES, Flaw.TIMESTAMPS) for at in usual)
        paired = evidence.is_marked(usual) and all(map(evidence.names_nodes, usual))
        if (paired or evidence.is_named(usual)) and not timed:
            return usual
        rivals = [pair for pair in self._other_pairs() if self._is_rival(pair)]
        if not rivals:
            return self._without_rival()
        if all(not evidence.is_numeric(at) and evidence.is_known(at) for at in usual):
            return usual
        return self._judge(self._strongest(rivals))

    def _find_named_rival(self) -> Pair | None:
        """Columns named just source and target, or the like, in other places than the usual."""
        named = self.evidence.plainly_named
        if self.given or not named or {*named} == {*self.usual} or not {*named} <= {*self.free}:
            return None
        fit = all(self.evidence.looks(at) in (None, Flaw.FEW_VALUES) for at in named)
        return (min(named), max(named)) if fit else None

    def _judge_named(self, rival: Pair) -> Pair:
        evidence = self.evidence
        if all(evidence.flaw(at) for at in self.usual if at not in rival) or (
            evidence.shares_ids(rival) and not evidence.shares_ids(self.usual)
        ):
            return rival
        raise _doubt(self.table, "later columns than the first two are named like endpoints", rival)

    def _other_pairs(self) -> list[Pair]:
        evidence, usual = self.evidence, self.usual
        fit = [at for at in self.free if evidence.looks(at) in (None, Flaw.TIMESTAMPS)]
        pairs = [(self.given[0], at) for at in fit] if self.given else combinations(fit, 2)
        pairs = [pair for pair in pairs if pair != usual]
        if not pairs or any(map(evidence.looks, usual)):
            return pairs
        # The common case ends here, with the other columns unread.
        may_be_an_amount = self.table.header is not None and evidence.may_meet_by_chance(usual)
        enough = MOST if evidence.is_sound(usual) and not may_be_an_amount else NEARLY_ALL
        return [] if evidence.overlaps(*usual)[0] >= enough else pairs

    def _is_rival(self, pair: Pair) -> bool:
        evidence, usual = self.evidence, self.usual
        if not evidence.shares_ids(pair):
            return False
        shares_more = evidence.shared(*pair) > evidence.shared(*usual)
        if not evidence.is_sound(usual):  # Row numbers share every small number.
            return shares_more or evidence.are_numeric(usual) or any(map(evidence.looks, usual))
        named = [sum(map(evidence.names_nodes, endpoints)) for endpoints in (usual, pair)]
        if not shares_more or (evidence.may_meet_by_chance(pair) and named[0] > named[1]):
            return False
        return not self._describes_usual(pair)

    def _describes_usual(self, pair: Pair) -> bool:
        """As the countries of both endpoints do, the years of a job, or a weight."""
        evidence, usual = self.evidence, self.usual
        later = [at for at in pair if at not in usual]
        if any(
            evidence.flaw(at) or any(evidence.determines(end, at) for end in usual) for at in later
        ):
            return True
        size = max(map(evidence.distinct, pair))
        if all(evidence.distinct(at) <= size for at in usual if at not in pair):
            return False
        # Amounts may be finer than the endpoints too, so a coarser pair needs more against it.
        named = sum(map(evidence.names_nodes, usual))
        numbers = evidence.are_numeric(pair) if named else evidence.may_meet_by_chance(pair)
        weighted = self.table.header is None and evidence.are_numeric(usual)
        # A weight hardly has the very values of an endpoint.
        weighted &= evidence.overlaps(*pair)[0] < NEARLY_ALL
        return named == 2 or (numbers and (len(later) == 2 or weighted))

    def _strongest(self, rivals: list[Pair]) -> Pair:
        """The others must be much coarser, as the banks of two accounts are."""
        evidence = self.evidence
        rivals = list(filter(evidence.is_sound, rivals)) or rivals
        best, *others = sorted(rivals, key=lambda pair: -evidence.shared(*pair))
        for other in others:
            coarser = 2 * evidence.shared(*other) < evidence.shared(*best)
            if not coarser or evidence.are_numeric(best) > evidence.are_numeric(other):
                raise _doubt(self.table, "several pairs of columns share ids", best)
        return best

    def _judge(self, rival: Pair) -> Pair:
        evidence = self.evidence
        displaced = [at for at in self.usual if at not in rival]
        timed = Flaw.TIMESTAMPS in map(evidence.looks, rival)
        # A hub and its leaves have these flaws too, and two counts may have one range.
        like_a_star = {*map(evidence.flaw, displaced)} == {Flaw.FEW_VALUES, Flaw.ROW_IDS}
        unsure = timed or (like_a_star and evidence.may_meet_by_chance(rival))
        if unsure or not all(self._gives_way(at, rival) for at in displaced):
            sharing = listed([self.table.names[at] for at in rival])
            raise _doubt(self.table, f"{sharing} share ids", rival)
        return rival

    def _gives_way(self, at: int, rival: Pair) -> bool:
        evidence = self.evidence
        flawed = evidence.flaw(at) is not None
        if evidence.may_meet_by_chance(rival):
            # A student, one of five courses and a score look like a triple.
            named = not self.table.header or all(map(evidence.names_nodes, rival))
            if evidence.flaw(at) is Flaw.FEW_VALUES and not named:
                return False
            if any(evidence.shared(at, end) or evidence.flaw(end) for end in rival):
                return flawed and evidence.overlaps(*rival)[0] >= NEARLY_ALL
            if evidence.is_numeric(at):
                return flawed
        elif any(evidence.flaw(other) for other in self.usual if other not in rival):
            return flawed or not evidence.names_nodes(at)
        # A relation's name, in a table of triples.
        minor = _COARSER * evidence.distinct(at) <= max(map(evidence.distinct, rival))
        unnamed = not self.table.header or (
            evidence.is_marked(rival) and not evidence.names_nodes(at)
        )
        return flawed or (minor and unnamed)

    def _without_rival(self) -> Pair:
        """No other columns share ids: the graph is bipartite, or the usual columns are right."""
        evidence, usual = self.evidence, self.usual
        plain = any(flaw and flaw.is_plain for flaw in map(evidence.looks, usual))
        others = [at for at in self.free if at not in usual and not evidence.looks(at)]
        short = len(self.table) < FEWEST_ROWS and not any(map(evidence.names_nodes, others))
        if not plain and (not others or short):
            return usual
        flaws = {at: flaw for at in usual if (flaw := evidence.flaw(at))}
        if not flaws and self._may_be_triples():
            raise _doubt(self.table, "the second may name the kind of an edge", (0, 2))
        if not flaws or Flaw.EMPTY in flaws.values() or all(map(evidence.is_known, usual)):
            return usual
        sound = [at for at in self.given + self.free if not evidence.flaw(at)]
        least, most = evidence.overlaps(*usual)
        if plain:  # Ids such as 0704.0001 look like amounts.
            meant = (most >= SOME or evidence.is_named(usual)) and (
                len(sound) < 2 or set(flaws.values()) == {Flaw.AMOUNTS}
            )
        else:
            shared = least >= NEARLY_ALL if evidence.are_numeric(usual) else most >= SOME
            meant = shared or len(sound) < 2 or self._could_be_meant(flaws, sound)
        if meant:
            return usual
        is_triple = flaws == {1: Flaw.FEW_VALUES} and not evidence.is_numeric(1)
        is_triple &= self.table.header is None and len(self.table.columns) == 3
        remaining = (sound[0], sound[1]) if len(sound) == 2 else None
        dated = Flaw.DATES in flaws.values()  # Codes such as 250.1 look like amounts.
        if remaining and (dated or is_triple) and all(map(evidence.holds_ids, remaining)):
            return remaining
        at, flaw = next(iter(flaws.items()))
        raise _doubt(self.table, f"{quoted(self.table.names[at])} {flaw.value}", remaining)

    def _may_be_triples(self) -> bool:
        """Between two node types, and with more than a few kinds of edge."""
        evidence = self.evidence
        if (
            self.given
            or self.free[:3] != [0, 1, 2]
            or evidence.is_numeric(1)
            or evidence.names_nodes(1)
        ):
            return False
        if evidence.is_numeric(2) or evidence.looks(2) or evidence.overlaps(0, 1)[1] >= SOME:
            return False
        kinds = evidence.distinct(1)
        coarse = _COARSER * kinds <= min(map(evidence.distinct, (0, 2)))
        return (
            coarse
            and kinds**2 <= len(self.table)
            and not evidence.flaw(2)
            and not evidence.is_known(1)
        )

    def _could_be_meant(self, flaws: dict[int, Flaw], sound: list[int]) -> bool:
        """Whether the usual columns are those of a weighted list, or a child and its parent."""
        evidence, usual = self.evidence, self.usual
        if Flaw.TIMESTAMPS in flaws.values():
            return False
        if self.table.header is None and self.free == [0, 1, 2]:
            first, second, third = map(evidence.is_numeric, self.free)
            if third and (second or not first):
                return True
        if any(evidence.names_nodes(at) for at in sound if at not in usual):
            return False
        if Flaw.ROW_IDS not in flaws.values():
            return all(map(evidence.names_nodes, flaws))
        return evidence.is_hierarchy(
            *(usual if flaws.get(usual[0]) is Flaw.ROW_IDS else usual[::-1])
        )
