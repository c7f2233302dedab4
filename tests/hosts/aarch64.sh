#!/usr/bin/env bash
# Cross-compiles the portable kernels for aarch64, and tests them under qemu.
source "$(dirname "$0")/common.sh"

conda_forge "$place/tools" gxx_impl_linux-aarch64 sysroot_linux-aarch64=2.28 qemu-execve-aarch64
conda_forge "$place/arm" --platform linux-aarch64 "python=$python_version" libstdcxx
cat >"$place/python" <<SHELL
#!/bin/sh
exec "$place/tools/bin/qemu-execve-aarch64" -cpu neoverse-n1 -E LD_LIBRARY_PATH="$place/arm/lib" \\
  -L "$place/tools/aarch64-conda-linux-gnu/sysroot" "$place/arm/bin/python" "\$@"
SHELL
chmod +x "$place/python"

install=(
  "$python" -m pip install --quiet --no-compile --only-binary :all: --target "$place/arm/packages"
  --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64
)
# pip judges torch's requirements by this machine, and would take CUDA for it. The oldest torch is
# a CPU build on aarch64.
"$python" "$checkout/tests/hosts/pins.py" run >"$place/minimums.txt"
"${install[@]}" --no-deps "$(grep ^torch= "$place/minimums.txt")"
"${install[@]}" --constraint "$checkout/constraints.txt" pytest hypothesis \
  sympy jinja2 fsspec typing-extensions $(grep -v ^torch "$place/minimums.txt" | cut -d= -f1)

use_oldest_build_tools
enter_a_copy
cmake -GNinja -S. -Bbuild -DCMAKE_BUILD_TYPE=Release -DCMAKE_LIBRARY_OUTPUT_DIRECTORY="$PWD/crgnn" \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER="$place/tools/bin/aarch64-conda-linux-gnu-g++" \
  -DPython_EXECUTABLE="$place/python" -Dnanobind_DIR="$(python -m nanobind --cmake_dir)"
cmake --build build
PYTHONPATH=$place/arm/packages "$place/python" -m pytest "${kernel_tests[@]}"
