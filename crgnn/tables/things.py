"""What kind of thing the name of a column of ids stands for."""

import re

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


def _kind(column: str) -> int | None:
    words = type_name(column).split("_")
    if not _ROLES.isdisjoint(words) or (len(words) > 1 and len(words[-1]) < 2):
        return None
    return _KIND_OF.get(words[-1], _KIND_OF.get(words[-1].removesuffix("s")))


def is_named_after(column: str, name: str) -> bool:
    return type_name(column).removesuffix("s") == type_name(name).removesuffix("s")


def is_named_alike(column: str, name: str) -> bool:
    """As movieId is for the type film. A title or a name is no id."""
    return words_of(column)[-1:] in (["id"], [type_name(column) + "id"]) and (
        _kind(column) is not None and _kind(column) == _kind(name)
    )


def are_plainly_different(a: str, b: str) -> bool:
    """As user and film are, but not buyer and seller."""
    kinds = {_kind(a), _kind(b)}
    return len(kinds) == 2 and None not in kinds


def may_be_different(a: str, b: str) -> bool:
    """As userId and wineId may."""
    left, right = ({word for word in type_name(name).split("_") if word[1:]} for name in (a, b))
    if not left or not right or left & right or (left | right) & (_ROLES | _SUFFIXES):
        return False
    keyed = all(words_of(name)[-1] in _SUFFIXES for name in (a, b))
    return keyed or _kind(a) is not None or _kind(b) is not None
