"""Builds crgnn._C with CMake and ninja. The rest of the packaging is in pyproject.toml."""

import subprocess
import sys
from pathlib import Path

import nanobind
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class CMakeBuild(build_ext):
    def build_extension(self, extension: Extension) -> None:
        output = Path(self.get_ext_fullpath(extension.name)).resolve().parent
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": output,
            "Python_EXECUTABLE": sys.executable,
            "nanobind_DIR": nanobind.cmake_dir(),
        }
        # --fresh: a cache from an earlier build names tools in a build environment that is gone.
        configure = ["cmake", "--fresh", "-GNinja", "-S.", f"-B{self.build_temp}"]
        subprocess.run(configure + [f"-D{k}={v}" for k, v in options.items()], check=True)
        subprocess.run(["cmake", "--build", self.build_temp], check=True)


setup(ext_modules=[Extension("crgnn._C", sources=[])], cmdclass={"build_ext": CMakeBuild})
