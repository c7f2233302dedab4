#!/usr/bin/env bash
# Installs the committed tree from a git URL and from a wheel that is built from the sdist, and runs
# the main job on each, outside the checkout.
# The argument is a Python that has crgnn's dependencies and `build`.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
checkout=$(git rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export CRGNN_CUDA_ARCHS=off  # The checkout's own build compiles CUDA; two more would be slow.
# These builds are about the packaging. Optimising them, or compiling the same files for three
# instruction sets, would take most of the time.
echo 'set(CRGNN_PORTABLE_ONLY ON)' >portable.cmake
export CMAKE_TOOLCHAIN_FILE=$scratch/portable.cmake
# The second build takes the objects of the first, whose sdist is a part of the same commit.
cat >unoptimised <<'SHELL'
#!/usr/bin/env bash
set -e
object=${*: -3:1} source=${*: -1} # The command ends in -o OBJECT -c SOURCE.
kept=$(dirname "$0")/$(cksum <"$source" | tr ' ' -).o
if [ -e "$kept" ]; then
  cp "$kept" "$object"
else
  "$@" -O0
  cp "$object" "$kept"
fi
SHELL
chmod +x unoptimised
export CMAKE_CXX_COMPILER_LAUNCHER=$scratch/unoptimised

git clone --quiet "$checkout" source
"$python" -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }
dependencies=$("$python" -c "import sysconfig; print(sysconfig.get_path('platlib'))")

for package in dist/*.whl "git+file://$checkout"; do
  rm -rf env z.npy
  "$python" -m venv --without-pip env
  # The dependencies are borrowed after the install, which shows that the build needs no torch.
  "$python" -m pip --python env/bin/python install --quiet --no-deps --no-cache-dir "$package"
  echo "$dependencies" >"$(echo env/lib/python*/site-packages)/dependencies.pth"
  env/bin/crgnn embed generated -o z.npy --dim 32 --epochs 2
  env/bin/python - <<'PYTHON'
import sys
from importlib import resources, util

import numpy as np

kernels = util.find_spec("crgnn._C").origin
assert kernels.startswith(sys.prefix), kernels
assert resources.files("crgnn").joinpath("io", "checksums.txt").is_file()
assert resources.files("crgnn").joinpath("tasks", "report", "page.html").is_file()
z = np.load("z.npy")
assert z.shape == (3000, 32) and np.isfinite(z).all()
PYTHON
  echo "installed and ran: $package"
done
