"""The steps that the commands share. This imports torch, so a command imports it when it runs."""

import json
import logging
import os
import sys
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

import crgnn
from crgnn.base_embedder import BaseEmbedder, OneRun, at_work, reads_from_disk, wanted_device
from crgnn.cli.flags import Flags
from crgnn.cli.inputs import given_in, load_options
from crgnn.cli.shortage import needing_memory
from crgnn.graph import NodeTypes, chosen_nodes, in_run
from crgnn.inference.alignment import changed_share, retraining_advice
from crgnn.inference.origins import recorded_in, remember
from crgnn.inference.vectors import Vectors
from crgnn.ingest.loading import input_files, read_graph
from crgnn.ingest.text_columns import with_text_model
from crgnn.io import outputs, vector_records
from crgnn.io.files import check_apart, check_outputs, claimed
from crgnn.io.part_files import claimed_part
from crgnn.io.prepared.manifest import prepared_folder
from crgnn.io.prepared.opening import ids_to_write
from crgnn.io.vector_files import read_vectors
from crgnn.io.vector_records import files_of_vectors
from crgnn.ops.blocks import ALL
from crgnn.runtime.devices import choose_device
from crgnn.runtime.progress import lasting
from crgnn.runtime.run import Run
from crgnn.runtime.workers import launched_count
from crgnn.tables.file_bytes import format_of
from crgnn.tables.file_sets import name_of
from crgnn.training import checkpoint
from crgnn.wording import SEE_PREPARE, option

if TYPE_CHECKING:  # It imports scikit-learn, which `crgnn embed` does without.
    from crgnn.tasks.task_nodes import TaskNodes


class Job:
    """Checks every output. Its `with` block claims them all, then reads the graph.

    Progress goes to standard error.

    A `shared` job may run on several workers. The first alone `writes`, unless each has only its
    own vectors and the output is `in_parts`. One that `saves_later` calls `save_model` itself, once
    it has added to the model. `inputs` and `more_outputs` are those that no shared flag names.
    A `plain` job's embedder need not be a scikit-learn estimator, which saves that import.
    """

    def __init__(
        self,
        flags: Flags,
        output: Path | None,
        formats: tuple[str, ...] = outputs.TABLE_FORMATS,
        shared: bool = False,
        saves_later: bool = False,
        node_type: str | None = None,
        inputs: Sequence[Path | None] = (),
        guesses_label: bool = False,
        more_outputs: Sequence[Path | None] = (),
        plain: bool = False,
    ) -> None:
        self._saves_later, self.node_type = saves_later, node_type
        run = flags.run
        base = OneRun if shared and not run.save_model else BaseEmbedder
        self._kind: Any = base if (shared or plain) and not run.report else crgnn.Embedder
        self._distributed = distributed = launched_count() > 1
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
        self._source = run.graph if run.graph[1:] else run.graph[0]
        training, options = given_in(flags.training), load_options(flags.input)
        # Whether that is a file or a folder of parts shows once the model is known.
        self._output_waits = distributed and bool(prepared_folder(self._source))
        files = [] if self._output_waits or not output else files_of_vectors(output)
        files = files if shared else files[:1]
        # Another worker's machine may lack their folders.
        self._written = [*files, run.save_model, run.report, *more_outputs] * self.writes
        self.in_parts = False
        saved = [run.from_model, *(files_of_vectors(run.vectors) if run.vectors else ())]
        self._inputs = [*input_files(self._source, options), *saved, *inputs]
        check_outputs(self._written, self._inputs)
        if files[1:] and self.writes:
            vector_records.check_may_replace(files[0])
        if "fanouts" in training:
            training["fanouts"] = _fanouts(training["fanouts"])
        self._run = Run(scratch=output.parent if output and output.parent.is_dir() else None)
        if run.from_model and training:
            raise ValueError(f"{option(next(iter(training)))} has no effect with --from-model")
        if run.vectors:
            models = [name for name in ("from_model", "save_model") if getattr(run, name)]
            if shared or models or training:
                other = "embed" if shared else option([*models, *training][0])
                raise ValueError(
                    f"--vectors takes the place of a model, so it does not go with {other}"
                )
        self._vectors: Vectors | None = None
        self._z: np.ndarray | None = None
        self._caveats: list[str] = []
        self._training, self._reading = training, options
        self._reading |= {} if guesses_label else {"guess_label": False}

    def __enter__(self) -> Self:
        with ExitStack() as claims:
            claims.enter_context(claimed(*self._written))
            if folder := self._training.get("checkpoint"):
                file = checkpoint.file_in(folder)  # So that every worker reports a wrong one.
                if self.writes:
                    claims.enter_context(checkpoint.claimed_folder(folder))
                    check_outputs([*self._written, file], self._inputs)
            self._read()
            if self._output_waits:
                claims.enter_context(self._claimed_output())
            self._claims = claims.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._claims.close()

    def _claimed_output(self) -> AbstractContextManager[None]:
        assert self.output
        if self.in_parts:
            if self.flags.report:
                raise ValueError(
                    "--report needs every node's vector: leave it out, or use one worker"
                )
            check_apart(self.output, [*self._inputs, *self._written])
            return claimed_part(self.output, int(os.environ["RANK"]), launched_count())
        files = files_of_vectors(self.output) * self.writes
        check_outputs(files, [*self._inputs, *self._written])
        if files:
            vector_records.check_may_replace(self.output)
        return claimed(*files)

    def new_embedder(self) -> tuple[Any, Any]:
        """With what a saved one knows of how to read the graph."""
        if not (path := self.flags.from_model):
            return self._kind(**self._training, random_state=self.flags.seed), None
        with needing_memory(f"reading {path}"):
            embedder = self._kind.load(path)
        return embedder, embedder.fitted_model_

    def _read(self) -> None:
        run, output, options = self.flags, self.output, self._reading
        self.embedder, fitted = self.new_embedder()
        self.embedder.device, self.embedder.distributed = run.device, self._distributed
        self.embedder.verbose = True
        advice = "" if prepared_folder(self._source) else SEE_PREPARE
        with needing_memory(phase := f"reading {name_of(self._source)}", advice):
            with self._reading_text() as for_text:
                with nullcontext() if for_text else lasting(phase):  # A text model has its own bar.
                    graph = read_graph(self._source, options, fitted, for_text or self._run)
                if for_text and not fitted:  # Now, so that the summary tells of what is trained on.
                    graph = with_text_model(graph, self._training["text_model"], for_text)
            self.graph = in_run(graph, self._run)
            summary = self.graph.summary
        if self.writes:
            print(summary, file=sys.stderr)
        if self.node_type is not None:
            self.graph.nodes_of_type(self.node_type)
        self.in_parts = self._distributed and reads_from_disk(self.embedder, self.graph, not fitted)
        if output and not self.in_parts:
            outputs.check_ids(output, ids_to_write(self.graph), self.graph.node_types)
        self.result: dict[str, Any] = {
            "graph": self._source,
            "output": output and str(output),
            "nodes": self.graph.num_nodes,
            "edges": self.graph.num_edges,
            "features": self.graph.num_features,
            "summary": summary.splitlines(),
        }
        if types := self.graph.types_or_sets:
            self.result["types"] = dict(zip(types.names, types.counts, strict=True))

    @property
    def nodes(self) -> np.ndarray:
        """Those that the job's result is about."""
        return chosen_nodes(self.graph, self.node_type)

    @property
    def keys(self) -> tuple[np.ndarray, NodeTypes]:
        """Their ids and types."""
        return self.graph.ids[self.nodes], self.graph.node_types.take(self.nodes)

    def _reading_text(self) -> AbstractContextManager[Run | None]:
        """A text model works while the graph is read, so it needs the device and workers early."""
        if self.embedder.text_model is None:
            return nullcontext()
        device = choose_device(*wanted_device(self.embedder, torch.device("cpu")))
        return at_work(self.embedder, replace(self._run, device=device))

    @contextmanager
    def embedding(self) -> Iterator[None]:
        """Around the embedder's work."""
        if self.flags.from_model:  # Its width and its batches are settled.
            memory = needing_memory(f"applying {self.flags.from_model}")
        else:
            batches = self._training.get("batch_size")
            other = "or --batch-size" if batches else "or train in small batches with --batch-size"
            memory = needing_memory("training", f"lower --dim {other}")
        with memory:
            yield

    def embed(self) -> np.ndarray:
        if self._z is None:
            self._z = (
                self._saved_vectors(path) if (path := self.flags.vectors) else self._gathered()
            )
        return self._z

    def check_before_training(self, nodes: "TaskNodes") -> None:
        """Saved vectors and models are checked by the task, and cost little until then."""
        if nodes.labels and not (self.flags.vectors or self.flags.from_model):
            with warnings.catch_warnings(action="ignore"):  # The task repeats them.
                nodes.check([])

    def _saved_vectors(self, path: Path) -> np.ndarray:
        types, start = self.graph.node_types, time.perf_counter()
        needed = np.bincount(self.nodes, minlength=self.graph.num_nodes) > 0
        with needing_memory(f"reading {path}"):
            file = read_vectors(path)
            z = file.rows_for(self.graph.ids, types.of_nodes if types.several else None, needed)
        remember(z, recorded_in(path, file.record))
        self.result |= {"structural": None, "findings": [], "dim": z.shape[1], "epochs": 0}
        self.result |= {"batch_size": None, "loss": None, "seconds": time.perf_counter() - start}
        return z

    def _gathered(self) -> np.ndarray:
        z, advice = self._vectors or self.vectors(), "" if self.flags.from_model else "lower --dim"
        with needing_memory("gathering the vectors", advice):
            whole, self._vectors = z.whole(), None
        return whole

    def vectors(self, align_to: Path | None = None) -> Vectors:
        embedder, start = self.embedder, time.perf_counter()
        with self.embedding():
            z = embedder.vectors(self.graph, fit=not self.flags.from_model, align_to=align_to)
        self._vectors, model = z, embedder.fitted_model_
        if self.flags.from_model:
            self.result["changed_edges"] = share = changed_share(model.origin, z.origins[0])
            self._lines += [f"note: {advice}"] if (advice := retraining_advice(share)) else []
        elif aligned := model.alignment:
            moved = {
                key: getattr(aligned, key) for key in ("shared", "median_cosine", "low_cosine")
            }
            self.say(str(aligned), alignment=moved)
        embedder.distributed = False  # A report is one worker's job.
        losses = [] if self.flags.from_model else embedder.loss_curve_
        self.result |= {
            "structural": embedder.structural_,
            "findings": embedder.summary_.splitlines(),
            "dim": z.shape[1],
            "epochs": len(losses),
            "batch_size": embedder.settings_.batch_size,
            "loss": losses[-1] if losses else None,
            "seconds": time.perf_counter() - start,
        }
        if not (self._saves_later or self.in_parts):
            self.save_model()
        return z

    def save_model(self) -> None:
        embedder = self.embedder
        if self.flags.save_model and self.writes:
            embedder.save(self.flags.save_model)
            features = embedder.fitted_model_.features
            limit = ", for this graph alone: its features are structural" * embedder.structural_
            if features.positions:
                limit = f": it holds the ids of {len(features.positions.ids):,} nodes"
            self.say(f"wrote {self.flags.save_model}{limit}", model=str(self.flags.save_model))

    def say(self, line: str, **result: Any) -> None:
        """Adds to the result, in words and for --json."""
        self._lines.append(line)
        self.result |= result

    def say_caveats(self, caveats: list[str]) -> None:
        self._lines += [f"note: {caveat}" for caveat in caveats]
        self.result["caveats"] = self._caveats = caveats

    def write_by_node(self, columns: Mapping[str, np.ndarray]) -> None:
        self.write_table({**outputs.key_columns(*self.keys), **columns})

    def write_table(self, columns: Mapping[str, np.ndarray]) -> None:
        if self.output:
            outputs.write_table(self.output, columns)
            self.say(f"wrote {self.output}: {', '.join(columns)}")

    def finish(self, **for_report: Any) -> None:
        if report := self.flags.report:
            from crgnn.tasks import write_report

            print("writing the report", file=sys.stderr)
            title, seed = Path(self.flags.graph[0]).name, self.flags.seed
            vectors = for_report["vectors"] if "vectors" in for_report else self.embed()
            for_report = {"type": self.node_type, "vectors": vectors} | for_report
            if self._caveats and (tables := for_report.get("tables")):
                note = "; ".join(self._caveats)
                for_report["tables"] = {f"{name} ({note})": own for name, own in tables.items()}
            embedder = None if self.flags.vectors or vectors is None else self.embedder
            with needing_memory(f"making {report}", "leave out --report"):
                write_report(
                    report, self.graph, embedder, title=title, random_state=seed, **for_report
                )
            self.say(f"wrote {report}", report=str(report))
        print(json.dumps(self.result) if self.flags.as_json else "\n".join(self._lines))


def _fanouts(text: str) -> list[int]:
    words = text.lower().strip("[]()").replace(",", " ").split()
    try:
        return [ALL if word == "all" else int(word) for word in words]
    except ValueError:
        raise ValueError(f"--fanouts takes numbers, as in 10,10,15, not {text!r}") from None
