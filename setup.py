"""Builds crgnn._C with CMake and ninja. The rest of the packaging is in pyproject.toml."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nanobind
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

DEFAULT_ARCHITECTURES = [75, 80, 86, 89, 90]
OLDEST_NVCC = (12, 0)  # `make check-nvcc` compiles with it.


def find_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME")
    places = [os.environ.get("CUDACXX"), home and f"{home}/bin/nvcc", "nvcc"]
    found = (shutil.which(place) for place in [*places, "/usr/local/cuda/bin/nvcc"] if place)
    return next(filter(None, found), None)


def nvcc_version(nvcc: str) -> tuple[int, ...]:
    text = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    release = re.search(r"release (\d+)\.(\d+)", text)
    return tuple(map(int, release.groups())) if release else ()


def parse_architectures(text: str) -> list[int]:
    """From a list such as "75;86", "7.5 8.6" or "sm_75,sm_86"."""
    names = [name.removeprefix("sm_").replace(".", "") for name in re.findall(r"[^\s,;]+", text)]
    if not names or not all(name.isdecimal() and int(name) >= 75 for name in names):
        sys.exit(f"CRGNN_CUDA_ARCHS is {text!r}: give native, off or a list from 75 up, as 75,86")
    return sorted({int(name) for name in names})


def present_architectures() -> list[int]:
    """Of this machine's cards that the kernels support."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    text = subprocess.run(query, capture_output=True, text=True).stdout
    found = {int(a + b) for a, b in re.findall(r"^(\d+)\.(\d)$", text, re.MULTILINE)}
    return sorted(number for number in found if number >= DEFAULT_ARCHITECTURES[0])


def cuda_options() -> dict[str, object]:
    wanted = os.environ.get("CRGNN_CUDA_ARCHS", "").strip().lower()
    if wanted in ("off", "none", "0"):
        return {}
    listed = wanted not in ("", "native")
    if listed:
        architectures = parse_architectures(wanted)
    else:
        architectures = present_architectures() if wanted else DEFAULT_ARCHITECTURES
    if not architectures:
        print("crgnn is being built for the CPU only: no supported GPU was found", file=sys.stderr)
        return {}
    nvcc = find_nvcc()
    if nvcc is None or nvcc_version(nvcc) < OLDEST_NVCC:
        problem = "no nvcc of CUDA {}.{} or later was found".format(*OLDEST_NVCC)
        if listed:
            sys.exit(f"CRGNN_CUDA_ARCHS is set, but {problem}: put it on PATH or set CUDA_HOME")
        print(f"crgnn is being built for the CPU only: {problem}", file=sys.stderr)
        return {}
    if not listed:  # A card that is newer than nvcc runs the PTX of the newest that it knows.
        known = subprocess.run([nvcc, "--list-gpu-arch"], capture_output=True, text=True).stdout
        most = max(map(int, re.findall(r"compute_(\d+)", known)), default=architectures[-1])
        architectures = sorted({min(architecture, most) for architecture in architectures})
    *older, newest = architectures
    # Without -real, CMake adds PTX, which the driver compiles for newer cards.
    targets = [*(f"{architecture}-real" for architecture in older), str(newest)]
    return {
        "CMAKE_CUDA_COMPILER": nvcc,
        "CMAKE_CUDA_ARCHITECTURES": ";".join(targets),
        "CRGNN_FAIL_ON_SPILLS": os.environ.get("CRGNN_FAIL_ON_SPILLS", "0"),
    }


class CMakeBuild(build_ext):
    def build_extension(self, extension: Extension) -> None:
        output = Path(self.get_ext_fullpath(extension.name)).resolve().parent
        cuda = cuda_options()
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": output,
            "Python_EXECUTABLE": sys.executable,
            "nanobind_DIR": nanobind.cmake_dir(),
            **cuda,
        }
        # --fresh: a cache from an earlier build names tools in a build environment that is gone.
        configure = ["cmake", "--fresh", "-GNinja", "-S.", f"-B{self.build_temp}"]
        configure += [f"-D{name}={value}" for name, value in options.items()]
        for command in (configure, ["cmake", "--build", self.build_temp]):
            if subprocess.run(command).returncode != 0:
                hint = "; CRGNN_CUDA_ARCHS=off builds them for the CPU only" if cuda else ""
                sys.exit(f"crgnn's kernels did not compile{hint}")


if __name__ == "__main__":
    setup(ext_modules=[Extension("crgnn._C", sources=[])], cmdclass={"build_ext": CMakeBuild})
