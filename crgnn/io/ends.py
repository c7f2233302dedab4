"""Which columns of an edge table are the ends.

They are the first two, unless those are flawed or another pair shares its ids. Only clear evidence
moves them: any other conflict is an error that names the flags.
"""

from itertools import combinations

from crgnn.io.options import LoadOptions
from crgnn.tables import names
from crgnn.tables.evidence import FEWEST_ROWS, Evidence, Flaw
from crgnn.tables.headers import Columns
from crgnn.tables.ids import count_among
from crgnn.tables.table import Table
from crgnn.wording import listed, option, quoted

Pair = tuple[int, int]

_MOST_COLUMNS = 50
# Shares of a column's values. Words rarely meet by chance, but any two ranges of numbers overlap.
_SOME, _MOST, _NEARLY_ALL = 0.05, 0.5, 0.9
_FEWEST_SHARED_NUMBERS = 10


def find_ends(table: Table, options: LoadOptions, known_nodes: Columns) -> tuple[Pair, bool]:
    """The source and the target, and whether the evidence moved them from their usual places."""
    source, target = (
        None if column is None else table.find(column)
        for column in (options.source_column, options.target_column)
    )
    given = [at for at in (source, target) if at is not None]
    weights = [table.find(column) for column in options.columns("weight_column")]
    if len(set(given)) < len(given):
        raise ValueError(f"{option('source_column')} and {option('target_column')} are one column")
    if set(weights) & set(given) or len(table.columns) - len(weights) < 2:
        raise ValueError(f"{option('weight_column')} names a column of ids in {table.source}")
    if source is not None and target is not None:
        return (source, target), False

    free = _free_columns(table, given + weights, 2 - len(given))
    usual = (free[0], free[1]) if not given else (given[0], free[0])
    choice = _Choice(table, given, free, usual, known_nodes)
    ends = choice.settle()
    if target is not None:
        return (ends[1], ends[0]), ends != usual
    if not given and (ends[1], ends[0]) in choice.named_pairs:
        if ends != usual:
            return (ends[1], ends[0]), True
        if options.directed:
            raise choice.doubt("the first column is named like a target", (ends[1], ends[0]))
    return ends, ends != usual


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
        raise ValueError(
            f"{table.source} has the columns {listed(table.names)}: name an edge's ends with "
            f"{option('source_column')} and {option('target_column')}"
        )
    return free[:_MOST_COLUMNS]


class _Choice:
    """In a pair, a column that the user gave comes first."""

    def __init__(
        self, table: Table, given: list[int], free: list[int], usual: Pair, known_nodes: Columns
    ) -> None:
        self.table, self.given, self.free, self.usual = table, given, free, usual
        self.known_nodes = known_nodes
        self.evidence = Evidence(table, given + free)
        header = (table.header or [])[: free[-1] + 1 + _MOST_COLUMNS]
        self.plainly_named = names.find_ends(header)
        self.named_pairs = {*names.find_qualified_ends(header), self.plainly_named}

    def settle(self) -> Pair:
        timed = any(self.looks(at) in (Flaw.DATES, Flaw.TIMESTAMPS) for at in self.usual)
        paired = self.is_marked(self.usual) and all(map(self.names_nodes, self.usual))
        if (paired or self.is_named(self.usual)) and not timed and not self.named_rival():
            return self.usual
        rivals = [pair for pair in self.other_pairs() if self.is_rival(pair)]
        if rivals and not self.named_rival() and all(map(self.are_known_words, self.usual)):
            return self.usual
        return self.among(rivals) if rivals else self.without_rival()

    def looks(self, at: int) -> Flaw | None:
        return None if at in self.given else self.evidence.looks(at)

    def flaw(self, at: int) -> Flaw | None:
        return None if at in self.given else self.evidence.flaw(at)

    def is_named(self, pair: Pair) -> bool:
        return not self.named_pairs.isdisjoint([pair, pair[::-1]])

    def is_marked(self, pair: Pair) -> bool:
        """Named like ends, or alike as node1 and node2 are."""
        header = self.table.header
        alike = header is not None and names.are_numbered_alike(*(header[at] for at in pair))
        return alike or self.is_named(pair)

    def is_numeric(self, pair: Pair) -> bool:
        return all(map(self.evidence.is_numeric, pair))

    def shares(self, pair: Pair) -> bool:
        """Whether more than chance gives two columns the same values."""
        least, most = self.evidence.overlaps(*pair)
        if not self.is_numeric(pair) or self.is_marked(pair):
            return most >= _SOME and len(set(map(self.evidence.is_numeric, pair))) == 1
        return least >= _MOST and self.evidence.shared(*pair) >= _FEWEST_SHARED_NUMBERS

    def named_rival(self) -> Pair | None:
        """Columns named just source and target, or the like, in other places than the usual."""
        named = self.plainly_named
        if self.given or not named or {*named} == {*self.usual} or not {*named} <= {*self.free}:
            return None
        fit = all(self.looks(at) in (None, Flaw.FEW_VALUES) for at in named)
        return (min(named), max(named)) if fit else None

    def other_pairs(self) -> list[Pair]:
        if named := self.named_rival():
            return [named]
        fit = [at for at in self.free if self.looks(at) in (None, Flaw.TIMESTAMPS)]
        pairs = [(self.given[0], at) for at in fit] if self.given else combinations(fit, 2)
        pairs = [pair for pair in pairs if pair != self.usual]
        # The common case ends here, with the other columns unread.
        if pairs and not any(map(self.looks, self.usual)):
            least = self.evidence.overlaps(*self.usual)[0]
            if least >= (_NEARLY_ALL if any(map(self.flaw, self.usual)) else _MOST):
                return []
        return pairs

    def is_rival(self, pair: Pair) -> bool:
        if pair == self.named_rival():
            return True
        if not self.shares(pair):
            return False
        sound = not any(map(self.flaw, self.usual))
        worded = not self.is_numeric(self.usual) and not any(map(self.looks, self.usual))
        fewer = self.evidence.shared(*pair) <= self.evidence.shared(*self.usual)
        if fewer and (sound or worded):
            return False
        if not sound:
            return True
        named = [sum(map(self.names_nodes, ends)) for ends in (self.usual, pair)]
        if self.is_numeric(pair) and not self.is_marked(pair) and named[0] > named[1]:
            return False
        # What describes two sides, such as their countries or the years of a job, is coarser.
        size = max(map(self.evidence.distinct, pair))
        if any(self.evidence.distinct(at) > size for at in self.usual if at not in pair):
            return False
        return not any(
            self.flaw(at) or any(self.evidence.determines(end, at) for end in self.usual)
            for at in pair
            if at not in self.usual
        )

    def among(self, rivals: list[Pair]) -> Pair:
        rivals = [pair for pair in rivals if not any(map(self.flaw, pair))] or rivals
        best, *others = sorted(rivals, key=lambda pair: -self.evidence.shared(*pair))
        for other in others:  # Such as the banks of two accounts.
            coarser = 2 * self.evidence.shared(*other) < self.evidence.shared(*best)
            if not coarser or self.is_numeric(best) > self.is_numeric(other):
                raise self.doubt("several pairs of columns share ids", best)
        displaced = [at for at in self.usual if at not in best]
        if best == self.named_rival():
            if all(map(self.flaw, displaced)) or (
                self.shares(best) and not self.shares(self.usual)
            ):
                return best
            raise self.doubt("later columns than the first two are named like ends", best)
        timed = Flaw.TIMESTAMPS in map(self.looks, best)
        # A hub and its leaves are flawed too, and two counts may have one range.
        unsure = len(displaced) == 2 and self.is_numeric(best) and not self.is_marked(best)
        unsure &= all(self.flaw(at) in (Flaw.FEW_VALUES, Flaw.ROW_IDS) for at in displaced)
        if timed or unsure or not all(self.gives_way(at, best) for at in displaced):
            raise self.doubt(f"{listed([self.table.names[at] for at in best])} share ids", best)
        return best

    def gives_way(self, at: int, rival: Pair) -> bool:
        evidence, marked = self.evidence, self.is_marked(rival)
        if self.is_numeric(rival) and not marked:
            if any(evidence.shared(at, end) or self.flaw(end) for end in rival):
                return bool(self.flaw(at)) and evidence.overlaps(*rival)[0] >= _NEARLY_ALL
        elif any(self.flaw(other) for other in self.usual if other not in rival):
            return bool(self.flaw(at)) or not self.names_nodes(at)
        # A relation's name, in a table of triples.
        minor = 2 * evidence.distinct(at) <= max(map(evidence.distinct, rival))
        unnamed = self.table.header is None or (marked and not self.names_nodes(at))
        return bool(self.flaw(at)) or (minor and unnamed)

    def without_rival(self) -> Pair:
        """No other columns share ids: the graph has two sides, or the usual columns are right."""
        usual, evidence = self.usual, self.evidence
        plain = any(flaw and flaw.is_plain for flaw in map(self.looks, usual))
        others = [at for at in self.free if at not in usual and not self.looks(at)]
        if not plain and (not others or len(self.table) < FEWEST_ROWS):
            return usual
        flaws = {at: flaw for at in usual if (flaw := self.flaw(at))}
        if not flaws or Flaw.EMPTY in flaws.values() or all(map(self.is_known, usual)):
            return usual
        sound = [at for at in self.given + self.free if not self.looks(at) and not self.flaw(at)]
        least, most = evidence.overlaps(*usual)
        if plain:  # Ids such as 0704.0001 look like amounts.
            meant = (most >= _SOME or self.is_named(usual)) and (
                len(sound) < 2 or set(flaws.values()) == {Flaw.AMOUNTS}
            )
        else:
            shared = least >= _NEARLY_ALL if self.is_numeric(usual) else most >= _SOME
            meant = shared or len(sound) < 2 or self.could_be_meant(flaws, sound)
        if meant:
            return usual
        at, flaw = next(iter(flaws.items()))
        is_triple = flaws == {1: Flaw.FEW_VALUES} and not evidence.is_numeric(1)
        remaining = (sound[0], sound[1]) if len(sound) == 2 else None
        if remaining and (plain or is_triple) and all(map(self.holds_ids, remaining)):
            return remaining
        raise self.doubt(f"{quoted(self.table.names[at])} {flaw.value}", remaining)

    def could_be_meant(self, flaws: dict[int, Flaw], sound: list[int]) -> bool:
        """Whether the usual columns are those of a weighted list, or a child and its parent."""
        if Flaw.TIMESTAMPS in flaws.values():
            return False
        if self.table.header is None and len(self.table.columns) == 3:
            first, second, third = (
                at in self.free and self.evidence.is_numeric(at) for at in range(3)
            )
            if third and (second or not first):
                return True
        if any(self.names_nodes(at) for at in sound if at not in self.usual):
            return False
        if Flaw.ROW_IDS not in flaws.values():
            return all(map(self.names_nodes, flaws))
        child, parent = self.usual if flaws.get(self.usual[0]) is Flaw.ROW_IDS else self.usual[::-1]
        return self.evidence.is_hierarchy(child, parent)

    def names_nodes(self, at: int) -> bool:
        return self.table.header is not None and names.may_name_nodes(self.table.names[at])

    def holds_ids(self, at: int) -> bool:
        return at in self.given or self.names_nodes(at) or not self.evidence.is_numeric(at)

    def are_known_words(self, at: int) -> bool:
        return not self.evidence.is_numeric(at) and self.is_known(at)

    def is_known(self, at: int) -> bool:
        """Whether the node table has the column's values."""
        sample = set(self.evidence.samples[at])
        return any(
            count_among(sample, ids) >= _NEARLY_ALL * len(sample) for ids in self.known_nodes
        )

    def doubt(self, why: str, likely: Pair | None) -> ValueError:
        table, flags = self.table, ("source_column", "target_column")
        guess = f", perhaps {listed([table.names[at] for at in likely])}" if likely else ""
        lists = f"; an adjacency list needs {option('format', 'adjlist')}" * (not table.header)
        return ValueError(
            f"{table.source} has the columns {listed(table.names)}, and {why}: name an edge's "
            f"ends with {' and '.join(map(option, flags))}{guess}{lists}"
        )
