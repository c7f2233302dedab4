"""The memory and cores that Linux's control groups leave a container or a Slurm job."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
# Version 2's names, and version 1's. The page cache is not counted as used, since it gives way.
_LIMIT_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")  # Past high, it crawls.
_QUOTA_FILES = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
_USED_2, _USED_1 = ("anon", "shmem"), ("total_rss", "total_shmem")


def free_under_limits() -> Iterator[int]:
    """The bytes left under each limit. A group's limit binds all the groups inside it together."""
    for group in _enclosing_groups("memory"):
        statistics = dict(line.partition(" ")[::2] for line in _lines(group / "memory.stat"))
        counted = _USED_1 if "total_rss" in statistics else _USED_2
        used = sum(int(statistics.get(name, 0)) for name in counted)
        limits = [line for name in _LIMIT_FILES for line in _lines(group / name)]
        # Version 1 also tells the least limit of the groups above, which a container hides.
        limits.append(statistics.get("hierarchical_memory_limit", "max"))
        yield from (int(limit) - used for limit in limits if limit.isdecimal())


def cores_under_limits() -> Iterator[int]:
    """The processor time that each quota allows, in whole cores."""
    for group in _enclosing_groups("cpu"):
        words = [word for name in _QUOTA_FILES for word in " ".join(_lines(group / name)).split()]
        if len(words) == 2 and words[0].isdecimal():  # Without one, it is "max" or -1.
            yield math.ceil(int(words[0]) / int(words[1]))


def _enclosing_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, as far as they show."""
    own = {}
    for line in _lines(_PROCESS / "cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    for line in _lines(_PROCESS / "mountinfo"):
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        kind, options = system[0], system[-1].split(",")
        if kind not in own or (kind == "cgroup" and controller not in options):
            continue
        # A container is often shown only its own part of the tree.
        shown, folder = map(_unescape, mount[3:5])
        inside = own[kind].relative_to(shown).parts if own[kind].is_relative_to(shown) else ()
        yield from (Path(folder, *inside[:depth]) for depth in range(len(inside) + 1))


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def _lines(path: Path) -> list[str]:
    try:
        return [os.fsdecode(line) for line in path.read_bytes().splitlines()]
    except OSError:  # Not Linux, the other version's file, or a group that does not count memory.
        return []
