"""What this installation is, and whether its kernels agree with their twins on this machine."""

import platform
from typing import Any

import torch
from torch import Tensor

import crgnn
from crgnn.ops import cuda, instruction_set
from crgnn.ops.samples import Call, calls, kernel, results_and_gradients, sampler_calls, twin
from crgnn.runtime.generators import seeded

# The largest ‖ours − twin‖ / ‖twin‖ that rounding explains. Integers must be equal.
TOLERANCES = {torch.float64: 1e-11, torch.float32: 1e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}
_WIDTHS = (19, 136)  # Rows that are not aligned, and rows that are.


def diagnose() -> dict[str, Any]:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    names = ["cpu", *(f"cuda:{index}" for index in range(gpus))]
    devices = [_examine(torch.device(name)) for name in names]
    return {
        "crgnn": crgnn.__version__,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "torch_cuda": torch.version.cuda,
        "instruction_set": instruction_set(),
        "threads": torch.get_num_threads(),
        "cuda_architectures": cuda.architectures(),
        "devices": devices,
        "ok": all(not d["obstacle"] and not any(d["ops"].values()) for d in devices),
    }


def _examine(device: torch.device) -> dict[str, Any]:
    on_gpu = device.type == "cuda"
    obstacle = cuda.obstacle(device) if on_gpu else None
    return {
        "device": str(device),
        "name": torch.cuda.get_device_name(device) if on_gpu else platform.machine(),
        "obstacle": obstacle,
        "ops": {} if obstacle else check_ops(device),
    }


def check_ops(device: torch.device) -> dict[str, list[str]]:
    """For each op, the samples on which its values or gradients are not its twin's."""
    with seeded(0):
        samples = list(sampler_calls().items())
        for width in _WIDTHS:
            for name, call in calls(40, 45, width, hubs=1).items():
                samples += [
                    (f"{name}, width {width}, {dtype}", _stored_as(call, dtype))
                    for dtype in TOLERANCES
                ]
        # Many blocks, hubs that are split, and more terms than one block sorts.
        large = calls(700, 750, 40, density=0.02, hubs=2)
        samples += [(f"{name}, large", call) for name, call in large.items()]
    failures: dict[str, list[str]] = {call.op: [] for _, call in samples}
    for label, call in samples:
        if problem := _disagreement(call, device):
            failures[call.op].append(f"{label}: {problem}")
    return failures


def _stored_as(call: Call, dtype: torch.dtype) -> Call:
    return call.map(lambda tensor: tensor.to(dtype))


def _disagreement(call: Call, device: torch.device) -> str | None:
    dtypes = [a.dtype for a in call.args if isinstance(a, Tensor) and a.is_floating_point()]
    tolerance = TOLERANCES[dtypes[0]] if dtypes else 0
    expected = results_and_gradients(call.map(Tensor.double), twin)
    try:
        ours = [result.cpu() for result in results_and_gradients(call.to(device), kernel)]
    except (RuntimeError, IndexError, ValueError) as error:
        return str(error)
    for result, wanted in zip(ours, expected, strict=True):
        error_norm = (result.double() - wanted).norm()
        allowed = tolerance * wanted.norm() if wanted.is_floating_point() else 0
        if not error_norm <= allowed:
            return f"off by a relative {(error_norm / wanted.double().norm()).item():.2g}"
    return None
