"""The steps that the commands share. This imports torch, so a command imports it when it runs."""

import csv
import json
import logging
import os
import sys
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from crgnn.cli.flags import Flags
from crgnn.embedder import Embedder
from crgnn.inference.read_out import Vectors
from crgnn.io import outputs
from crgnn.io.files import check_outputs
from crgnn.io.loading import read_graph
from crgnn.io.options import LoadOptions
from crgnn.ops.blocks import ALL
from crgnn.runtime import scratch
from crgnn.runtime.workers import launched_count
from crgnn.tables.contents import format_of
from crgnn.wording import option


class Job:
    """Checks every output, then reads the graph. Progress goes to standard error.

    A `shared` job may run on several workers, of which the first alone `writes`.
    """

    def __init__(
        self,
        flags: Flags,
        output: Path | None,
        formats: tuple[str, ...] = outputs.TABLE_FORMATS,
        shared: bool = False,
    ) -> None:
        run, given = flags.run, flags.input
        distributed = launched_count() > 1
        if distributed and not shared:
            raise ValueError("only embed runs on several workers: save a model, then --from-model")
        self.writes = not distributed or os.environ.get("RANK") == "0"
        if not self.writes:
            logging.getLogger("crgnn").setLevel(logging.ERROR)
        self.flags, self.output, self._lines = run, output, list[str]()
        if output:
            outputs.check_format(output, formats)
        if run.report and run.report.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"the report is a page: end {run.report} in .html")
        if run.save_model and format_of(run.save_model) in outputs.EMBEDDING_FORMATS:
            raise ValueError(f"a model is no table: end {run.save_model} in .safetensors")
        written = [output, output and outputs.id_file_of(output), run.save_model, run.report]
        check_outputs(
            written * self.writes,  # Another worker's machine may lack their folders.
            inputs=[Path(run.graph), given.nodes, given.features, given.labels, run.from_model],
        )
        training, reading = _given(flags.training), _given(given)
        for name in (name for name in reading if name.endswith("_columns")):
            reading[name] = [cell.strip() for row in csv.reader(reading[name]) for cell in row]
        if "fanouts" in training:
            training["fanouts"] = _fanouts(training["fanouts"])
        self._scratch_folder = output.parent if output and output.parent.is_dir() else None
        if run.from_model:
            if training:
                raise ValueError(f"{option(next(iter(training)))} has no effect with --from-model")
            self.embedder = Embedder.load(run.from_model).set_params(device=run.device)
            fitted = self.embedder.fitted_model_.features
            reading = {"directed": bool(fitted.directed), **reading}
        else:
            self.embedder = Embedder(
                **training, random_state=run.seed, device=run.device, verbose=True
            )
            fitted = None
        with scratch.kept_in(self._scratch_folder):
            self.graph = read_graph(run.graph, LoadOptions(**reading), fitted)
        self.embedder.set_params(distributed=distributed)
        if self.writes:
            print(self.graph.summary, file=sys.stderr)
        if output:
            outputs.check_ids(output, self.graph.ids)
        self.result: dict[str, Any] = {
            "graph": run.graph,
            "output": output and str(output),
            "nodes": self.graph.num_nodes,
            "edges": self.graph.num_edges,
            "features": self.graph.num_features,
            "summary": self.graph.summary.splitlines(),
        }

    def embed(self) -> np.ndarray:
        with scratch.kept_in(self._scratch_folder):
            return self.vectors().whole()

    def vectors(self) -> Vectors:
        embedder, start = self.embedder, time.perf_counter()
        with scratch.kept_in(self._scratch_folder):
            z = embedder.vectors(self.graph, fit=not self.flags.from_model)
        embedder.set_params(distributed=False)  # A report is one worker's job.
        losses = [] if self.flags.from_model else embedder.loss_curve_
        self.result |= {
            "structural": embedder.structural_,
            "dim": z.shape[1],
            "epochs": len(losses),
            "batch_size": embedder.settings_.batch_size,
            "loss": losses[-1] if losses else None,
            "seconds": time.perf_counter() - start,
        }
        if self.flags.save_model and self.writes:
            embedder.save(self.flags.save_model)
            limit = ", for this graph alone: its features are structural" * embedder.structural_
            self.say(f"wrote {self.flags.save_model}{limit}", model=str(self.flags.save_model))
        return z

    def say(self, line: str, **result: Any) -> None:
        """Adds to the result, in words and for --json."""
        self._lines.append(line)
        self.result |= result

    def write_table(self, columns: Mapping[str, np.ndarray]) -> None:
        if self.output:
            outputs.write_table(self.output, columns)
            self.say(f"wrote {self.output}: {', '.join(columns)}")

    def finish(self, **for_report: Any) -> None:
        if report := self.flags.report:
            from crgnn.tasks import write_report

            print("writing the report", file=sys.stderr)
            title, seed = Path(self.flags.graph).name, self.flags.seed
            write_report(
                report, self.graph, self.embedder, title=title, random_state=seed, **for_report
            )
            self.say(f"wrote {report}", report=str(report))
        print(json.dumps(self.result) if self.flags.as_json else "\n".join(self._lines))


def _given(flags: Any) -> dict[str, Any]:
    return {name: value for name, value in asdict(flags).items() if value not in (None, [])}


def _fanouts(text: str) -> list[int]:
    words = text.lower().strip("[]()").replace(",", " ").split()
    try:
        return [ALL if word == "all" else int(word) for word in words]
    except ValueError:
        raise ValueError(f"--fanouts takes numbers, as in 10,10,15, not {text!r}") from None
