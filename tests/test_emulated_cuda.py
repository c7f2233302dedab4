"""Runs the CUDA source on the CPU, under AddressSanitizer. docs/gpu.md says what that shows."""

import shutil
import subprocess
import sys

import pytest

from tests.emulator.build import ROOT, build, sanitizer_environment

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the emulator needs Linux and g++"),
]


def run_tests(module, *selection):
    command = [sys.executable, "-m", "pytest", "-qx", "--capture=sys", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [*command, f"--emulator={module}", *selection],
        cwd=ROOT,
        env=sanitizer_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.returncode, done.stdout


def test_the_kernels_pass_the_tests_of_the_cpu_kernels():
    files = "tests/ops", "tests/test_devices.py", "tests/test_footprint.py", "tests/test_tuning.py"
    status, output = run_tests(build(), *files)
    assert status == 0, output


@pytest.mark.parametrize(
    ("header", "right", "wrong", "complaint"),
    [
        ("groups.cuh", "std::min(item, count - 1)", "item", "ERROR: AddressSanitizer: heap-"),
        ("column_sums.cuh", "[which][i];\n    __syncthreads();", "[which][i];", "are not close"),
    ],
    ids=["wrong-index", "missing-barrier"],
)
def test_a_planted_mistake_is_caught(tmp_path, header, right, wrong, complaint):
    source = shutil.copytree(ROOT / "csrc", tmp_path / "csrc")
    # The header goes into one file alone, so that the others need no second compilation.
    text = (source / "cuda" / header).read_text()
    assert text.count(right) == 1
    guarded = f"#ifdef PLANTED\n{text.replace(right, wrong)}\n#else\n{text}\n#endif\n"
    (source / "cuda" / header).write_text(guarded)
    kernel = source / "cuda/contrast_reg.cu"
    kernel.write_text("#define PLANTED\n" + kernel.read_text())

    test = "tests/ops/test_against_reference.py::test_values_and_gradients_at_awkward_widths"
    status, output = run_tests(build(source), f"{test}[emulated-reg]")
    assert status != 0
    assert complaint in output, output
