"""What this installation is, and whether its kernels give the right results on this machine."""

import platform
from typing import Any

import torch

import crgnn
from crgnn.ops import cuda, instruction_set
from crgnn.runtime.gpu_verdicts import verdict_on
from crgnn.runtime.kernel_check import Verdict, check_kernels


def diagnose() -> dict[str, Any]:
    """It also replaces the verdict that is kept on each GPU."""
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
    if not on_gpu:
        verdict = check_kernels(device)
    elif obstacle := cuda.evident_obstacle(device):
        verdict = Verdict({}, obstacle)
    else:
        verdict = verdict_on(device, refresh=True)
    return {
        "device": str(device),
        "name": torch.cuda.get_device_name(device) if on_gpu else platform.machine(),
        "obstacle": verdict.obstacle,
        "ops": verdict.ops,
    }
