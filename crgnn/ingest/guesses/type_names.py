"""What kind of thing the name of a column of ids stands for."""

import re

from crgnn.tables.column_names import are_numbered_alike
from crgnn.tables.table import words_of

# Two words of one line may name the same nodes, as a customer and a user may.
_KINDS = """
    user customer cust client member person people visitor shopper consumer reader viewer listener \
        reviewer author writer actor director student teacher employee patient doctor player \
        account acct subscriber guest researcher developer contributor u uid
    item product sku asin article good listing ad content film movie title show video anime \
        book isbn song track album game app recipe news post paper publication document doc page \
        url work i iid
    vendor merchant supplier store shop business company firm retailer restaurant hotel brand \
        organisation organization employer institution
    place venue location poi city country region
    artist band
    tag keyword genre category topic subject skill ingredient term word
    course school
    group club team community forum subreddit playlist project repo repository
    order basket invoice transaction session receipt
    device
    card
    ip
    gene protein
    drug compound chemical
    disease phenotype symptom diagnosis
    pathway
    job
    question
"""
_KIND_OF = {word: at for at, line in enumerate(_KINDS.split("\n")) for word in line.split()}
_SUFFIXES = {"id", "ids", "idx", "index", "key", "no", "nr", "number", "code", "name", "uuid"}
_PLACEHOLDERS = {"col", "column", "field", "var", "unnamed"}
_PARTIES = {"buyer", "seller", "payer", "payee", "owner", "sender", "follower"}
_ROLES = set(
    "source target src dst dest from to start end head tail origin destination parent child "  # noqa: SIM905
    "sender receiver recipient follower followee followed following friend buyer seller payer "
    "payee citing cited caller callee manager referrer other related similar node vertex".split()
)


def type_name(column: str) -> str:
    """ "user" for userId, USER_ID, userid and user_name."""
    words = words_of(column)
    kept = [word for word in words if word not in _SUFFIXES] or words
    bare = (re.sub("(id|name|key|code|no)$", "", word) for word in kept)
    return "_".join(b if b in _KIND_OF and b[1:] else w for b, w in zip(bare, kept, strict=True))


def _words(column: str) -> list[str]:
    return type_name(column).split("_")


def _nouns(column: str) -> set[str]:
    return {word for word in _words(column) if word[1:] and not word.isdecimal()} - _PLACEHOLDERS


def _kind(column: str) -> int | None:
    *before, last = _words(column)
    if before and len(last) < 2:  # The a of gene_a.
        return None
    singulars = last, last.removesuffix("s"), re.sub("ies$", "y", last)
    return next((_KIND_OF[word] for word in singulars if word in _KIND_OF), None)


def is_named_after(column: str, name: str) -> bool:
    return type_name(column).removesuffix("s") == type_name(name).removesuffix("s")


def are_of_one_kind(a: str, b: str) -> bool:
    """As movie and film are."""
    return _kind(a) is not None and _kind(a) == _kind(b)


def id_columns_of(name: str, header: list[str], bare_id: bool = False) -> list[int]:
    """Those that may hold a type's ids, the likeliest first: film_id, id, movieId, film."""

    def rank(column: str) -> int | None:
        keyed = words_of(column)[-1:] in (["id"], [type_name(column) + "id"])
        if is_named_after(column, name):
            return 0 if keyed else 3
        if words_of(column) in (["id"], ["node", "id"]):
            return 1 if bare_id else None
        return 2 if keyed and are_of_one_kind(column, name) else None

    ranked = [(own, at) for at, column in enumerate(header) if (own := rank(column)) is not None]
    return [at for _, at in sorted(ranked)]


def are_plainly_different(a: str, b: str) -> bool:
    """As user and film are, or buyer and product, but not buyer and seller."""
    for one, other in ((a, b), (b, a)):
        if _words(one)[-1] in _PARTIES:
            return _kind(other) == _KIND_OF["item"]
    kinds = {_kind(a), _kind(b)}
    return len(kinds) == 2 and None not in kinds


def are_of_one_type(a: str, b: str) -> bool:
    """As node1 and node2 are, or follower and user, but not kunde and artikel."""
    left, right = map(_nouns, (a, b))
    has_a_role = bool((left | right) & _ROLES) and not may_be_different(a, b)
    # The word that codigo_cliente and codigo_producto share is not what they name.
    shared = left & right
    is_shared = bool(shared) and (shared in (left, right) or not shared.isdisjoint(_KIND_OF))
    is_shared |= not (left or right) and are_numbered_alike(a, b) and "id" in words_of(a)
    return is_shared or are_of_one_kind(a, b) or has_a_role


def are_unrelated(a: str, b: str) -> bool:
    """Each has words, unlike V1 and V2, and they share none, unlike bank_in and bank_out."""
    left, right = map(_nouns, (a, b))
    return bool(left and right) and left.isdisjoint(right)


def may_be_different(a: str, b: str) -> bool:
    """As userId and wineId may, or drug and target, but not user and friend."""
    left, right = map(_nouns, (a, b))
    if not left or not right or left & right or (left | right) & _SUFFIXES:
        return False
    kinds = {_kind(a), _kind(b)} - {None}
    if (left | right) & _ROLES:
        return bool(kinds - {_KIND_OF["user"], _KIND_OF["item"]})
    return bool(kinds) or all(words_of(name)[-1] in _SUFFIXES for name in (a, b))
