#!/usr/bin/env bash
# Tests the checkout's build with the oldest version of every dependency that pyproject.toml allows.
# Further arguments go to pytest.
source "$(dirname "$0")/common.sh"

cd "$checkout"
"$python" tests/hosts/pins.py run >"$place/pins.txt"
# PyPI has torch for x86-64 only with gigabytes of CUDA libraries.
conda_forge "$place/env" "python=$python_version" "py$(grep ^torch= "$place/pins.txt")=cpu_generic*"
# The pandas that goes with those versions, where the other tests have the newest.
"$python" -m pip --python "$place/env/bin/python" install --quiet --no-compile --only-binary :all: \
  --root-user-action ignore --requirement "$place/pins.txt" "pandas==2.2.*" \
  $(grep -E '^(pytest|hypothesis|nanobind|ogb)' constraints.txt)
PYTHONPATH=$checkout:$checkout/tests/startup "$place/env/bin/python" -m pytest "${@:2}"
