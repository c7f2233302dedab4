"""Compiles csrc/cuda with the host compiler, against the CUDA of include/, under sanitizers."""

import hashlib
import os
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nanobind

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
NANOBIND = Path(nanobind.source_dir()).parent
INCLUDES = [
    HERE / "include",
    sysconfig.get_path("include"),
    NANOBIND / "include",
    NANOBIND / "ext/robin_map/include",
]
FLAGS = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-w"]
# The alignment check stands in for a GPU's refusal of a misaligned 16-byte load.
SANITIZED = ["-O1", "-g1", "-fsanitize=address,alignment", "-fno-sanitize-recover=all"]
FIBERS = ["-O2", "-fcf-protection=none"]  # A shadow stack would refuse their jumps.


def build(csrc=ROOT / "csrc", defines=()):
    """The path of the module. Objects are kept by their preprocessed text, so reruns are quick."""
    jobs = [(source, [*SANITIZED, *defines]) for source in sorted(csrc.glob("cuda/*.cu"))]
    jobs += [(HERE / "fibers.cpp", FIBERS), (HERE / "module.cpp", [])]
    jobs += [(NANOBIND / "src/nb_combined.cpp", ["-DNB_COMPACT_ASSERTIONS"])]
    with ThreadPoolExecutor(min(os.cpu_count(), 8)) as pool:
        objects = list(pool.map(lambda job: _compile(csrc, *job), jobs))
    return _cached("".join(map(str, objects)).encode(), ".so", ["-shared", *SANITIZED, *objects])


def sanitizer_environment():
    """Python was not built with AddressSanitizer, so its runtime has to be loaded first."""
    libraries = [_gcc(f"-print-file-name={name}.so") for name in ("libasan", "libstdc++")]
    return os.environ | {
        "LD_PRELOAD": " ".join(path.decode().strip() for path in libraries),
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0",
    }


def _compile(csrc, source, flags):
    options = [*FLAGS, *flags, *(f"-I{path}" for path in (csrc, *INCLUDES)), "-xc++", source]
    return _cached(
        _gcc("-E", "-P", *options) + repr(FLAGS + flags).encode(), ".o", ["-c", *options]
    )


def _cached(key, suffix, arguments):
    path = ROOT / "build/emulator" / (hashlib.sha256(key).hexdigest()[:24] + suffix)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        _gcc(*arguments, "-o", partial)
        partial.replace(path)
    return path


def _gcc(*arguments):
    return subprocess.run(["g++", *arguments], stdout=subprocess.PIPE, check=True).stdout
