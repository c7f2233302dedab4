"""Builds the CUDA kernels again with each other value of a size that is compiled into them."""

import argparse
import subprocess
from pathlib import Path

# The macros of csrc/cuda/tuning.h. Each value costs one compilation.
COMPILED = {"CRGNN_BLOCK": (128, 512), "CRGNN_LOADS": (2, 8), "CRGNN_LEAST_THREADS": (1024,)}


def folder_of(variants: Path, name: str, value: int) -> Path:
    return variants / f"{name}-{value}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", help="the --build-temp of setup.py, whose CPU kernels are reused")
    parser.add_argument("variants", type=Path, help="the folder for the modules")
    options = parser.parse_args()
    for name, values in COMPILED.items():
        for value in values:
            output = folder_of(options.variants.resolve(), name, value)
            settings = [f"-DCMAKE_CUDA_FLAGS=-D{name}={value}", "-DCRGNN_FAIL_ON_SPILLS=0"]
            settings += [f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={output}"]
            subprocess.run(["cmake", "-S.", f"-B{options.build}", *settings], check=True)
            subprocess.run(["cmake", "--build", options.build], check=True)


if __name__ == "__main__":
    main()
