#!/usr/bin/env bash
# Builds with the oldest supported CUDA, or the release that CUDA_RELEASE names, for an architecture
# without bfloat16 arithmetic and one with it.
source "$(dirname "$0")/common.sh"

use_cuda "${CUDA_RELEASE:-$oldest_cuda}"
use_oldest_build_tools
enter_a_copy
echo 'set(CRGNN_PORTABLE_ONLY ON)' >portable.cmake  # The CPU kernels are not the point.
CMAKE_TOOLCHAIN_FILE=$PWD/portable.cmake CRGNN_CUDA_ARCHS=75,90 \
  python setup.py --quiet build_ext --inplace
architectures=$(built_for "$python")
echo "built for $architectures with $("$CUDACXX" --version | grep release)"
[[ $architectures == 75,90 ]]
