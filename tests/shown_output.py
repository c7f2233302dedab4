"""Compares the output that a page shows with what its command printed."""

import re
from collections import Counter
from difflib import SequenceMatcher

GAP = "..."  # A line that stands for some that the page leaves out.
# Processors round differently, and on the guides' small graphs one node is worth a few points.
_POINTS, _FRACTION, _SHARED_WORDS = 3, 0.03, 0.6
_PROGRESS = re.compile(r"\w+ [\d,]+/[\d,]+")
_MEASURED = re.compile(r"(-?\d+(?:\.\d+)?%|-?\d+\.\d+(?: s\b)?)")


def excerpt(shown, printed):
    """The printed lines that the page means: for each run of its lines, the most similar run."""
    lines = [line.rstrip() for line in printed.splitlines() if not _PROGRESS.match(line)]
    parts = [_most_similar(part.splitlines(), lines) for part in shown.split(f"{GAP}\n")]
    return f"{GAP}\n".join("".join(f"{line}\n" for line in part) for part in parts)


def _most_similar(wanted, lines):
    def similarity(run):
        pairs = zip(wanted, run, strict=False)
        return sum(SequenceMatcher(None, *pair, autojunk=False).ratio() for pair in pairs)

    starts = range(max(len(lines) - len(wanted), 0) + 1)
    return max((lines[start : start + len(wanted)] for start in starts), key=similarity)


def agrees(shown, printed, is_ranking=False):
    """Words and counts must be equal, and scores close. Times may be anything.

    In a ranking, entries that are nearly tied may change places or drop out, so it needs only
    most of its words, and the first score of each line.
    """
    (words, numbers), (new_words, new_numbers) = _parsed(shown), _parsed(printed)
    if is_ranking:
        shared = (Counter(words) & Counter(new_words)).total()
        numbers, new_numbers = _first_scores(shown), _first_scores(printed)
        has_the_words = shared >= _SHARED_WORDS * max(len(words), len(new_words))
    else:
        has_the_words = words == new_words
    if not has_the_words or len(numbers) != len(new_numbers):
        return False
    return all(map(_is_close, numbers, new_numbers))


def _parsed(text):
    parts = _MEASURED.split(text)
    return re.findall(r"[\w@-]+", " ".join(parts[::2])), parts[1::2]


def _first_scores(text):
    return [found[0] for line in text.splitlines() if (found := _MEASURED.search(line))]


def _is_close(shown, printed):
    if shown.endswith(" s"):
        return printed.endswith(" s")
    difference = abs(float(shown.rstrip("% s")) - float(printed.rstrip("% s")))
    return difference <= (_POINTS if shown.endswith("%") else _FRACTION)
