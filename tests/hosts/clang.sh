#!/usr/bin/env bash
# Builds the CPU kernels with Clang 14, or the release that CLANG_RELEASE names, and tests them.
source "$(dirname "$0")/common.sh"

conda_forge "$place/tools" "clangxx=${CLANG_RELEASE:-14}" gxx_impl_linux-64=12 sysroot_linux-64=2.28
use_oldest_build_tools
enter_a_copy
# Clang finds this GCC, but not where conda-forge keeps its headers.
headers=$(echo "$place"/tools/lib/gcc/*/*/include/c++)
export CXXFLAGS="-isystem $headers -isystem $headers/x86_64-conda-linux-gnu"
CXX=$place/tools/bin/clang++ CRGNN_CUDA_ARCHS=off python setup.py --quiet build_ext --inplace
"$python" -m pytest "${kernel_tests[@]}"
