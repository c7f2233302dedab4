# What the scripts in this folder share. Their argument is a Python with requirements-dev.txt.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
checkout=$(realpath "$(dirname "$0")/../..")
place=$checkout/build/hosts/$(basename "$0" .sh)
python_version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
oldest_cuda=$(sed -nE 's/^OLDEST_NVCC = \(([0-9]+), ([0-9]+)\).*/\1.\2/p' "$checkout/setup.py")
unset PYTHONPATH
mkdir -p "$place"

# Installs packages of conda-forge into a new folder, the first argument.
conda_forge() {
  if ! command -v micromamba >/dev/null; then
    echo "$0 takes its tools from conda-forge, so it needs micromamba on PATH" >&2
    exit 1
  fi
  rm -rf "$1"
  micromamba create --quiet --yes --no-pyc --override-channels --channel conda-forge --prefix "$@"
}

# Puts the nvcc of a release of CUDA first, with a g++ that every release from 12.0 accepts.
use_cuda() {
  conda_forge "$place/tools" "cuda-version=$1" cuda-nvcc cuda-cudart-static cuda-cccl \
    gxx_linux-64=12 sysroot_linux-64=2.28
  export CUDACXX=$place/tools/bin/nvcc CXX=$place/tools/bin/x86_64-conda-linux-gnu-g++
  export CUDAHOSTCXX=$CXX
  unset CRGNN_FAIL_ON_SPILLS  # The radix sort of CUDA 12.0's own CUB spills.
}

# Moves into a copy of the working tree, so that the checkout keeps its own build.
enter_a_copy() {
  rm -rf "$place/source"
  mkdir "$place/source"
  git -C "$checkout" ls-files -z --cached --others --exclude-standard |
    tar --create --directory "$checkout" --null --files-from - --ignore-failed-read |
    tar --extract --directory "$place/source"
  cd "$place/source"
}

# Puts first the oldest build tools that pyproject.toml allows, with a `python` that has them.
use_oldest_build_tools() {
  "$python" -m venv --clear --without-pip "$place/build-tools"
  "$python" "$checkout/tests/hosts/pins.py" build >"$place/build-tools/pins.txt"
  "$python" -m pip --python "$place/build-tools/bin/python" install --quiet --no-compile \
    --requirement "$place/build-tools/pins.txt"
  export PATH=$place/build-tools/bin:$PATH
}

# Prints the CUDA architectures of the crgnn that a Python imports, if its kernels pass the doctor.
built_for() {
  "$1" -m crgnn doctor --json |
    "$1" -c 'import json, sys; print(*json.load(sys.stdin)["cuda_architectures"], sep=",")'
}

# The kernels against their reference implementations, and the sampler.
kernel_tests=(
  -q -m "not slow" tests/ops tests/large/test_sampler.py
  --ignore tests/ops/test_torch_integration.py
)
