"""What this installation is, and whether its kernels give the right results on this machine.

`python -m crgnn.diagnosis DEVICE` checks a device as on its first use, and prints the verdict.
With `--kernels` after that, it leaves out the fits.
"""

import json
import platform
import sys
from typing import Any

import torch

import crgnn
from crgnn.fit_check import check_fits
from crgnn.ops import cuda, instruction_set
from crgnn.runtime.gpu_verdicts import verdict_on
from crgnn.runtime.kernel_check import Verdict, check_kernels


def diagnose() -> dict[str, Any]:
    """It also replaces the verdict that is kept on each GPU."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    names = ["cpu", *(f"cuda:{index}" for index in range(gpus))]
    verdicts = {device: _examine(device) for device in map(torch.device, names)}
    return {
        "crgnn": crgnn.__version__,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "torch_cuda": torch.version.cuda,
        "instruction_set": instruction_set(),
        "threads": torch.get_num_threads(),
        "cuda_architectures": cuda.architectures(),
        "devices": [_described(*pair) for pair in verdicts.items()],
        "ok": all(verdict.passed for verdict in verdicts.values()),
    }


def check_device(device: torch.device) -> Verdict:
    """In this process. With a wrong kernel, the fits would tell nothing more."""
    if not (kernels := check_kernels(device)).passed:
        return kernels
    return check_fits(device)._replace(ops=kernels.ops)


def _examine(device: torch.device) -> Verdict:
    if device.type != "cuda":
        return check_kernels(device)
    if obstacle := cuda.evident_obstacle(device):
        return Verdict({}, obstacle)
    return verdict_on(device, refresh=True)


def _described(device: torch.device, verdict: Verdict) -> dict[str, Any]:
    return {
        "device": str(device),
        "name": torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine(),
        "obstacle": verdict.obstacle,
        "ops": verdict.ops,
        "fits": verdict.fits,
    }


if __name__ == "__main__":
    check = check_kernels if "--kernels" in sys.argv else check_device
    verdict = check(torch.device(sys.argv[1]))
    print(json.dumps(verdict._asdict()), flush=True)
    sys.exit(0 if verdict.passed else 1)
