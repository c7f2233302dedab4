"""Runs each step of `make gpu-check` as a process of its own, with a log, within one deadline."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.missing import missing_package

SHARE_OF_A_STEP = 0.35  # So that one step that hangs leaves time for the others.
# As in crgnn/runtime/gpu_verdicts.py. The benchmarks too compare results, and are of float32.
WITHOUT_TF32 = {"NVIDIA_TF32_OVERRIDE": "0", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0"}
# The doctor is a step. If it fails, the others should still tell what works and how fast.
_ENVIRONMENT = WITHOUT_TF32 | {"CRGNN_SKIP_GPU_CHECK": "1", "PYTHONUNBUFFERED": "1"}
NO_FAULT = ("passed", "skipped", "out of time")

Result = dict[str, Any]


class Steps:
    """`changed` is called with all their results after each."""

    def __init__(
        self, folder: Path, output: Path, minutes: float, changed: Callable[[Result], object]
    ) -> None:
        self.folder, self._output, self._changed = folder, output, changed
        self.deadline = time.monotonic() + 60 * minutes
        self.step_seconds = 60 * minutes * SHARE_OF_A_STEP
        self.results: dict[str, Result] = {}
        self._lock = threading.Lock()

    def data_file(self, name: str) -> Path:
        """Where a step may write JSON for its result."""
        return self._output / f"{name}.part.json"

    def run(
        self, name: str, command: list[Any], capped: bool = True, /, **environment: str
    ) -> Result:
        """The result is not recorded yet. Unless `capped`, a step may take all the time."""
        start, data, log = time.monotonic(), self.data_file(name), self._output / f"{name}.log"
        if start >= self.deadline:
            return {"status": "out of time", "note": "it did not start"}
        data.unlink(missing_ok=True)
        end = start + self.step_seconds if capped else self.deadline
        code = self._wait_for(command, log, environment, end)
        result: Result = {"status": "failed" if code else "passed"}
        if code is None:
            result["status"] = "out of time" if self.deadline <= end else "timed out"
        elif code:
            text = log.read_text(errors="replace").strip()
            result["note"] = text.rpartition("\n")[2][:200]
            # Only an import that ended the step excuses it.
            if lacking := missing_package(result["note"]):
                result = {"status": "skipped", "note": f"it needs {lacking}"}
        with suppress(OSError, ValueError):  # It may have been killed while writing.
            result |= json.loads(data.read_text())
        data.unlink(missing_ok=True)
        return result | {"seconds": round(time.monotonic() - start, 1)}

    def record(self, name: str, result: Result) -> bool:
        with self._lock:
            self.results[name] = {"seconds": 0, "note": ""} | result
            print(f"{name}: {result['status']}", file=sys.stderr, flush=True)
            self._changed(self.results)
        return bool(result["status"] == "passed")

    def _wait_for(
        self, command: list[Any], log: Path, environment: dict[str, str], end: float
    ) -> int | None:
        with log.open("w") as file:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | _ENVIRONMENT | environment,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            try:
                while time.monotonic() < min(end, self.deadline):  # An interrupt moves that.
                    with suppress(subprocess.TimeoutExpired):
                        return process.wait(0.2)
                return None
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
