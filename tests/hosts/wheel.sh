#!/usr/bin/env bash
# Builds a manylinux wheel with the CUDA kernels into dist/, and runs the main job from it.
source "$(dirname "$0")/common.sh"

# The oldest CUDA runs on the most drivers.
use_cuda "$oldest_cuda"
use_oldest_build_tools
"$python" -m pip --python "$place/build-tools/bin/python" install --quiet \
  --constraint "$checkout/constraints.txt" auditwheel patchelf build
enter_a_copy
# This g++'s C++ library is newer than manylinux_2_28 allows, and its linker would record the
# toolchain's folder in the module.
LDFLAGS="-static-libstdc++ -static-libgcc" CRGNN_CUDA_ARCHS= python -m build --wheel --no-isolation
auditwheel repair --plat "manylinux_2_28_$(uname -m)" --only-plat --wheel-dir repaired dist/*.whl
auditwheel show repaired/*.whl

rm -rf "$place/env"
"$python" -m venv --without-pip "$place/env"
"$python" -m pip --python "$place/env/bin/python" install --quiet --no-deps repaired/*.whl
"$python" -c "import sysconfig; print(sysconfig.get_path('platlib'))" \
  >"$(echo "$place"/env/lib/python*/site-packages)/dependencies.pth"
rm -r crgnn  # So that nothing but the wheel can be imported.
architectures=$(built_for "$place/env/bin/python")
[[ $architectures == 75,* ]]
"$place/env/bin/crgnn" embed generated -o z.npy --dim 32 --epochs 2
mkdir -p "$checkout/dist"
cp repaired/*.whl "$checkout/dist"
echo "built dist/$(basename repaired/*.whl) for $architectures"
