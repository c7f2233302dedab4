"""What the usual names of columns say about them."""

import re

from crgnn.tables.table import DECLARED, words_of

_ENDPOINTS = {
    "source": "target",
    "src": "dst",
    "from": "to",
    "start": "end",
    "head": "tail",
    "origin": "destination",
    "parent": "child",
    "sender": "receiver",
    "subject": "object",
}
_SYNONYMS = dict.fromkeys(["dest", "destination", "dst", "tgt"], "target") | {
    "recipient": "receiver"
}
_FILLERS = {"id", "idx", "index", "node", "vertex", "name", "user"}
_THINGS = _FILLERS | set(
    "account article author customer entity gene item key member page paper person product "  # noqa: SIM905
    "protein url username".split()
)
_COUNTERS = {"index", "idx", "level0", "row", "rowid", "rownumber", "rank", "no", "nr", "x"}
_RELATIONS = {"relation", "relationship", "rel", "predicate", "interaction", "metaedge", "r", "p"}
_LABELS = {"label", "labels", "class", "classes", "target", "targets", "truth", "gnd"}
_AROUND_LABELS = {"y", "ml", "node", "true", "ground", "gold", "id", "name"}
_AROUND_RATINGS = {"user", "book", "film", "movie", "overall", "value"}
# In the name of a date that is overwritten as things happen.
CHANGED = {"last", "latest", "update", "updated", "modified", "changed", "edited", "lastupdate"}


def _core(name: str) -> str:
    """ "from" for FromNodeId, from_id and from."""
    joined = "".join(words_of(name))
    return re.sub("|".join(sorted(_FILLERS, key=len, reverse=True)), "", joined)


def find_endpoints(header: list[str]) -> tuple[int, int] | None:
    """The columns that are named like an edge's source and target."""
    cores = [_core(name) for name in header]
    for source, target in _ENDPOINTS.items():
        if source in cores:
            for at, core in enumerate(cores):
                if _SYNONYMS.get(core, core) == _SYNONYMS.get(target, target):
                    return cores.index(source), at
    return None


def find_qualified_endpoints(header: list[str]) -> list[tuple[int, int]]:
    """The same for from_account and to_account, whose other words agree."""
    places = {
        tuple(_SYNONYMS.get(word, word) for word in words_of(name)): at
        for at, name in enumerate(header)
    }
    return [
        (at, places[partner])
        for words, at in places.items()
        for source, target in _ENDPOINTS.items()
        if source in words and source != "parent"  # An edge may run either way in a hierarchy.
        if (partner := tuple(_SYNONYMS.get(target, target) if w == source else w for w in words))
        in places
    ]


def are_numbered_alike(a: str, b: str) -> bool:
    """node1 and node2, or gene_a and gene_b."""
    stems = [[word for word in words_of(name) if len(word) > 1] for name in (a, b)]
    return bool(stems[0]) and stems[0] == stems[1]


def is_id_name(name: str) -> bool:
    """id, node_id, PaperID and the like."""
    words = words_of(name)
    return bool(words) and (words[-1] in ("id", "idx") or words[0] == "id" or not _core(name))


def may_name_nodes(name: str) -> bool:
    """Also user, node1, gene_a and the like, which could be ids themselves."""
    words = words_of(name)
    return is_id_name(name) or (bool(words) and words[0] in _THINGS and len("".join(words[1:])) < 2)


def is_weight_name(name: str) -> bool:
    return "".join(words_of(name)) in ("weight", "weights", "edgeweight")


def is_rating_name(name: str) -> bool:
    stem = "".join(word for word in words_of(name) if word not in _AROUND_RATINGS)
    return re.fullmatch("(review)?(ratings?|stars|starrating)|reviewscore", stem) is not None


def is_time_name(name: str) -> bool:
    return "".join(words_of(name)) in ("time", "timestamp", "ts", "date", "datetime", "unixtime")


def is_link_name(name: str) -> bool:
    """Of a column that says whether a pair is an edge."""
    stem = "".join(word for word in words_of(name) if word not in ("is", "has"))
    return stem in ("edge", "link", "linked", "connected", "exists", "edgelabel", "linklabel")


def is_relation_name(name: str) -> bool:
    return not _RELATIONS.isdisjoint(words_of(name))


def declared(name: str, what: str) -> str:
    """The `kind` of a column or the `type` of its ids, if its name declares that."""
    return (((found := DECLARED.search(name)) and found[what]) or "").lower()


def is_plain_label_name(name: str, header: list[str]) -> bool:
    """Such as class, ml_target and ground_truth, but not travel_class."""
    return is_label_name(name, header) and {*words_of(name)} <= _LABELS | _AROUND_LABELS


def is_label_name(name: str, header: list[str]) -> bool:
    words = words_of(name)
    if words == ["y"]:  # Beside an x, it is a coordinate.
        return not any(words_of(other) == ["x"] for other in header)
    return not _LABELS.isdisjoint(words)


def is_row_number_name(name: str) -> bool:
    """How pandas, Dask and R head the row numbers that they save."""
    return words_of(name) in (
        [],
        ["unnamed", "0"],
        ["index", "level", "0"],
        ["null", "dask", "index"],
    )


def is_counter_name(name: str) -> bool:
    """Other names that row numbers are saved under. They may also head ids."""
    return "".join(words_of(name)) in _COUNTERS
