"""What a node table's column holds."""

from enum import Enum

# Chinese and Japanese have no spaces, so each of their characters is a word. \w lacks the vowel
# signs of Indic scripts and Thai.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
WORD = rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[\u0900-\u0963\u0966-\u0e7f])+"


class Kind(Enum):
    NUMBER = "numbers"
    DATE = "dates"
    VECTOR = "vectors"
    CATEGORY = "categories"
    LIST = "lists of categories"
    TEXT = "text"
    # The rest give no features, and say why.
    EMPTY = "empty"
    CONSTANT = "the same on every node"
    IDENTIFIER = "a name or an id"
    NO_SHARED_WORDS = "no word is on two nodes"
    OTHER_DATE = "not dates in a known form, such as 2024-01-31"
    SPARSE_VECTOR = "Spark's sparse vectors, which need its vector_to_array first"
    OTHER_TYPE = "neither text nor numbers"


# Those that give features, by their names in a schema.
USED_KINDS = {kind.name.lower(): kind for kind in [*Kind][:6]}
