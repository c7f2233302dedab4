"""What speaks for or against the columns of an edge table as its endpoints."""

import re

from crgnn.ingest.guesses.column_evidence import Evidence, Flaw
from crgnn.ingest.guesses.headers import Columns
from crgnn.tables import column_names as names
from crgnn.tables.ids import BETWEEN_IDS, count_among
from crgnn.tables.table import Table

Pair = tuple[int, int]

# Shares of a column's values. Words rarely meet by chance, but any two ranges of numbers overlap.
SOME, MOST, NEARLY_ALL = 0.05, 0.5, 0.9
_FEWEST_SHARED_NUMBERS = 10


class EndpointEvidence(Evidence):
    """The evidence of the cells, with that of the header and the node table.

    A column that the user has `given` as an endpoint has no flaw.
    """

    def __init__(
        self, table: Table, given: list[int], free: list[int], known_nodes: Columns
    ) -> None:
        super().__init__(table, given + free)
        self._given, self._known_nodes = given, known_nodes
        header = table.header or []
        self.plainly_named = names.find_endpoints(header)
        self.named_pairs = {*names.find_qualified_endpoints(header), self.plainly_named}

    def looks(self, at: int) -> Flaw | None:
        return None if at in self._given else super().looks(at)

    def flaw(self, at: int) -> Flaw | None:
        return None if at in self._given else super().flaw(at)

    def is_sound(self, pair: Pair) -> bool:
        return not any(map(self.flaw, pair))

    def is_named(self, pair: Pair) -> bool:
        """As from_account and to_account are, in either order."""
        return not self.named_pairs.isdisjoint([pair, pair[::-1]])

    def is_marked(self, pair: Pair) -> bool:
        """Named like endpoints, or alike as node1 and node2 are."""
        header = self.table.header
        alike = header is not None and names.are_numbered_alike(*(header[at] for at in pair))
        return alike or self.is_named(pair)

    def are_numeric(self, pair: Pair) -> bool:
        return all(map(self.is_numeric, pair))

    def may_meet_by_chance(self, pair: Pair) -> bool:
        return self.are_numeric(pair) and not self.is_marked(pair)

    def shares_ids(self, pair: Pair) -> bool:
        least, most = self.overlaps(*pair)
        if self.may_meet_by_chance(pair):
            return least >= MOST and self.shared(*pair) >= _FEWEST_SHARED_NUMBERS
        return most >= SOME and self.is_numeric(pair[0]) == self.is_numeric(pair[1])

    def names_nodes(self, at: int) -> bool:
        return self.table.header is not None and names.may_name_nodes(self.table.names[at])

    def holds_ids(self, at: int) -> bool:
        """Numbers under another name may as well be counts."""
        return at in self._given or self.names_nodes(at) or not self.is_numeric(at)

    def lists_ids_of(self, at: int, other: int) -> bool:
        """Whether its cells are such as [1, 3] or 0: in an adjacency list."""
        sample = self.samples[at]
        composite = [cell for cell in sample if re.search(BETWEEN_IDS, cell)]
        if self.looks(at) or 2 * len(composite) <= len(sample) or self.is_numeric(at):
            return False
        pieces = {piece for cell in composite for piece in re.split(BETWEEN_IDS, cell) if piece}
        return count_among(pieces, self.table.columns[other]) > MOST * len(pieces) and not any(
            re.search(BETWEEN_IDS, cell) for cell in self.samples[other]
        )

    def is_known(self, at: int) -> bool:
        """Whether the node table has the column's values."""
        sample = set(self.samples[at])
        found = (count_among(sample, ids) for ids in self._known_nodes)
        return any(count >= NEARLY_ALL * len(sample) for count in found)
