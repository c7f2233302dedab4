"""crgnn doctor"""

import json
from typing import Any

import typer

from crgnn.cli.flags import AsJson


def doctor(as_json: AsJson = False) -> None:
    """Describe this installation, and check every kernel on every device."""
    from crgnn.diagnosis import diagnose

    report = diagnose()
    print(json.dumps(report) if as_json else _as_text(report))
    if not report["ok"]:
        raise typer.Exit(1)


def _as_text(report: dict[str, Any]) -> str:
    architectures = ", ".join(f"sm_{number}" for number in report["cuda_architectures"])
    torch_cuda = f"CUDA {report['torch_cuda']}" if report["torch_cuda"] else "no CUDA"
    lines = [
        f"crgnn {report['crgnn']}, Python {report['python']}",
        f"torch {report['torch']}, with {torch_cuda}",
        f"CPU kernels: {report['instruction_set']}, {report['threads']} threads",
        f"CUDA kernels: {architectures or 'not built'}",
    ]
    for device in report["devices"]:
        right = sum(not failures for failures in device["ops"].values())
        agreeing = f"{right} of {len(device['ops'])} ops agree with their reference implementations"
        if fits := device["fits"]:
            right = sum(not failures for failures in fits.values())
            agreeing += f", and {right} of {len(fits)} small runs with the CPU's"
        lines.append(f"{device['device']} ({device['name']}): {device['obstacle'] or agreeing}")
        lines += [f"  {failure}" for own in (device["ops"] | fits).values() for failure in own]
    if len(report["devices"]) == 1:
        lines.append("torch finds no GPU")
    return "\n".join(lines)
