"""Reads the machine code of the built CUDA kernels, for what their speed depends on.

The checks hold for the nvcc that CI uses, so they run only on a build that asks for them with
CRGNN_FAIL_ON_SPILLS=1. A missing tool or architecture is then a failure.
"""

import functools
import importlib.metadata
import os
import re
import shutil
import subprocess
from typing import NamedTuple

import pytest

from crgnn.ops import cuda
from tests.emulator.build import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.environ.get("CRGNN_FAIL_ON_SPILLS") != "1", reason="needs CRGNN_FAIL_ON_SPILLS=1"
    ),
]

# A multiprocessor's warps and bytes of shared memory, and the bytes that it reserves for a block.
LIMITS = {"sm_75": (32, 64 << 10, 0), "sm_90": (64, 228 << 10, 1 << 10)}
REGISTERS, REGISTERS_A_STEP, SHARED_A_STEP = 1 << 16, 8 * 32, 256
each_architecture = pytest.mark.parametrize("architecture", LIMITS)

# Patterns of the kernels' demangled names.
FLOAT, HALF = r"Pack<float, 4>", r"Pack<(Half|BFloat16), 8>"
PACKED = rf"({FLOAT}|{HALF})"
# The fewest warps that a multiprocessor must hold. 32 fill one of sm_75.
WARPS = {
    "sum_rows<": 32,
    "sum_hub_pieces<": 32,
    rf"sum_groups<score_pairs<{PACKED}": 24,
    rf"sum_columns<{PACKED}": 24,
    rf"SumPatch<{FLOAT}": 24,
    "SelectInTile<float>": 24,
    "SelectInRow<float, false>": 24,
    "run_tasks<": 16,
}
# The fewest 128-bit loads that must be in flight together, and whether the kernel stores packs.
WIDE = {
    rf"sum_rows<{PACKED}, multiply<": (4, True),
    rf"sum_hub_pieces<{PACKED}, multiply<": (4, True),
    rf"sum_rows<{FLOAT}, gather_signs<": (1, True),
    rf"sum_groups<score_pairs<{FLOAT}": (2, False),
    rf"sum_columns<{FLOAT}, 2, through_prelu<": (2, False),
    rf"SumPatch<{FLOAT}": (4, False),
}


class Kernel(NamedTuple):
    name: str
    symbol: str
    registers: int
    local_bytes: int
    shared_bytes: int


@functools.cache
def tools():
    """cuobjdump looks for nvdisasm on PATH. A toolkit has both, and so has requirements-dev.txt."""
    folders = [
        str(file.locate().parent)
        for name in ("cuobjdump", "nvdisasm")
        for package in importlib.metadata.distributions(name=f"nvidia-cuda-{name}")
        for file in package.files
        if file.name == name
    ]
    return os.environ | {"PATH": os.pathsep.join([*folders, os.environ["PATH"]])}


def output_of(*command, **options):
    done = subprocess.run(command, env=tools(), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@functools.cache
def kernels(binary, architecture):
    text = output_of("cuobjdump", "--dump-resource-usage", "-arch", architecture, binary)
    found = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+) LOCAL:(\d+)", text)
    assert found, f"{binary} has no code for {architecture}: set CRGNN_CUDA_ARCHS=75,90"
    names = output_of("c++filt", input="\n".join(symbol for symbol, *_ in found))
    names = re.sub(r"crgnn::(cuda::)?|\(anonymous namespace\)::", "", names).splitlines()
    return [
        Kernel(name, symbol, int(registers), int(stack) + int(local), int(shared))
        for name, (symbol, registers, stack, shared, local) in zip(names, found, strict=True)
    ]


def named(pattern, architecture, binary=cuda.COMPILED_MODULE):
    found = [kernel for kernel in kernels(binary, architecture) if re.search(pattern, kernel.name)]
    assert found, f"no kernel is named {pattern}"
    return found


def instructions(chosen, architecture, binary=cuda.COMPILED_MODULE):
    """For each kernel's symbol, its instructions with their operands."""
    symbols = ",".join(kernel.symbol for kernel in chosen)
    text = output_of("cuobjdump", "--dump-sass", "-arch", architecture, "-fun", symbols, binary)
    parts = re.split(r"Function : (\S+)", text)[1:]
    lines = (re.findall(r"\*/\s+(?:@!?U?P\w+ )?([A-Z][^;]*);", part) for part in parts[1::2])
    return dict(zip(parts[::2], lines, strict=True))


def resident_warps(kernel, architecture):
    most, shared, reserved = LIMITS[architecture]
    warps = cuda.kernels.tuning()["CRGNN_BLOCK"] // 32
    of_warp = -(-32 * kernel.registers // REGISTERS_A_STEP) * REGISTERS_A_STEP
    of_block = -(-(kernel.shared_bytes + reserved) // SHARED_A_STEP) * SHARED_A_STEP
    by_registers = 4 * (REGISTERS // 4 // of_warp)  # Each of four schedulers has its own.
    return warps * min(most // warps, by_registers // warps, shared // max(of_block, 1))


def wide_loads_in_flight(code):
    """The most 128-bit loads that are issued with no arithmetic on floats between them."""
    marks = (
        "L" if re.match(r"LDG\S*\.128", line) else " "
        for line in code
        if re.match(r"LDG\S*\.128|FFMA|FADD|FMUL", line)
    )
    return max(map(len, "".join(marks).split()), default=0)


def store_widths(code):
    """In bits, apart from 64, which only the report of a bad index stores in these kernels."""
    stores = (line.split()[0] for line in code if line.startswith("STG"))
    return {int(bits[1]) if (bits := re.search(r"\.U?(\d+)", s)) else 32 for s in stores} - {64}


@each_architecture
def test_no_kernel_spills_or_takes_more_shared_memory_than_a_block_may(architecture):
    every = named("", architecture)
    assert [kernel.name for kernel in every if kernel.local_bytes] == []
    assert 0 < max(kernel.shared_bytes for kernel in every) <= 48 << 10


@each_architecture
@pytest.mark.parametrize("pattern", WARPS)
def test_enough_warps_fit_a_multiprocessor(architecture, pattern):
    for kernel in named(pattern, architecture):
        assert resident_warps(kernel, architecture) >= WARPS[pattern], kernel


@each_architecture
def test_rows_are_loaded_and_stored_128_bits_at_a_time(architecture):
    code = instructions(named("|".join(WIDE), architecture), architecture)
    for pattern, (loads, stores) in WIDE.items():
        for kernel in named(pattern, architecture):
            assert wide_loads_in_flight(code[kernel.symbol]) >= loads, kernel.name
            assert not stores or store_widths(code[kernel.symbol]) == {128}, kernel.name


def test_a_store_that_nvcc_splits_is_caught(tmp_path):
    """A pack that is assigned as an aligned struct, which looks as if it would do."""
    source = shutil.copytree(ROOT / "csrc", tmp_path / "csrc")
    header, binary = source / "cuda/pack.cuh", tmp_path / "spmm.cubin"
    as_struct = """InMemory<U> stored;
        for (int i = 0; i < Size; ++i) stored.values[i] = narrow<U>(values[i]);
        *reinterpret_cast<InMemory<U>*>(target) = stored;"""
    text, count = re.subn(r"(?s)U stored\[Size\];.*?__stwb.*?;", as_struct, header.read_text())
    assert count == 1
    header.write_text(text)
    nvcc = os.environ.get("CUDACXX") or shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    flags = "-std=c++17", "--extended-lambda", "--expt-relaxed-constexpr", "-arch=sm_75", "-cubin"
    output_of(nvcc, *flags, f"-I{source}", source / "cuda/spmm.cu", "-o", binary)
    code = instructions(named(f"{FLOAT}, multiply<", "sm_75", binary), "sm_75", binary)
    assert any(32 in store_widths(own) for own in code.values())
