"""The steps of crgnn links. Each model is trained when a step first needs it, and at most once."""

import sys
import time
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np
from sklearn.preprocessing import normalize

from crgnn import tasks
from crgnn.cli.flags import Flags
from crgnn.cli.job import Job
from crgnn.cli.shortage import needing_memory
from crgnn.graph import Graph
from crgnn.tasks.edge_split import CannotSplit
from crgnn.tasks.link_evaluation import fresh_vectors
from crgnn.tasks.linking import evaluation, given_edges
from crgnn.tasks.linking.edges import Edges
from crgnn.tasks.linking.ranker import OtherInputs
from crgnn.tasks.partners import check_links
from crgnn.wording import counted, option

Table = dict[str, dict[str, float]]

_NAMES = {"ranker": "learned ranker", "cosine": "plain cosine"}
_NAMES |= {"resource_allocation": "resource allocation", "popularity": "popularity"}
_SPLITS = {"random": "drawn at random", "time": "the latest", "given": "given"}


class LinkJob:
    def __init__(self, job: Job, flags: Flags, method: str, relation: str | None, k: int) -> None:
        self._job, self._flags, self._graph, self._method, self._k = (
            job,
            flags,
            job.graph,
            method,
            k,
        )
        self._start = time.perf_counter()
        self._saved = tasks.LinkRanker.saved_with(job.embedder) if flags.run.from_model else None
        if self._saved and relation is not None and relation != self._saved.relation:
            self._saved = None
        self._relation = self._saved.relation if self._saved else relation
        edges = Edges.of(job.graph, self._relation)
        if job.output:
            check_links(k, len(edges.sources), len(edges.targets))
        job.result["method"] = method

    @cached_property
    def _z(self) -> np.ndarray:
        return self._job.embed()

    @cached_property
    def _ranker(self) -> tasks.LinkRanker:
        if self._saved:
            try:
                self._saved.check_fits(self._graph)
                return self._saved
            except OtherInputs as difference:
                _progress(str(difference))
        elif self._flags.run.from_model:
            _progress("the saved model has no scorer for these links")
        _progress("learning to rank, from edges that are hidden in turn")
        return self._new_ranker(self._graph)

    def _new_ranker(self, graph: Graph) -> tasks.LinkRanker:
        with needing_memory("learning to rank"):
            return tasks.LinkRanker(self._relation, random_state=self._flags.run.seed).fit(graph)

    def evaluate(self, share: float, test_file: Path | None) -> dict[str, Table]:
        job, seed, given = self._job, self._flags.run.seed, None
        if test_file:
            reading = asdict(self._flags.input)
            given, unknown = given_edges.read(test_file, self._graph, self._relation, reading)
            if unknown:
                job.say(f"left out {counted(unknown, 'test edge')} with an id that the graph lacks")
        try:
            hidden = evaluation.hide(self._graph, self._relation, share, given, seed)
        except CannotSplit as error:
            raise ValueError(f"{error}; --no-evaluate skips the evaluation") from None
        whole, ranker = hidden.train is self._graph, None
        if not whole and (self._flags.run.from_model or self._flags.run.vectors):
            raise ValueError("the graph has some of the test edges, and so may what was saved")
        if not whole:
            _progress(f"training without {counted(hidden.pairs.shape[1], 'edge')}, to evaluate")
        if self._method == "ranker":
            ranker = self._ranker if whole else self._new_ranker(hidden.train)

        def embed() -> np.ndarray:
            if whole:
                return normalize(self._z)
            with job.embedding():
                return fresh_vectors(hidden.train, job.embedder, hidden.name, seed)

        with needing_memory("evaluating", "pass --no-evaluate"):
            result = evaluation.evaluate_on(hidden, ranker, embed, self._k, seed)
        return self._say_lists(result) | self._say_pairs(result)

    def _say_lists(self, result: tasks.SuggestionEvaluation) -> dict[str, Table]:
        k, methods, hidden = result.k, result.methods, result.pairs.held_out
        heading = (
            f"{counted(hidden, 'hidden edge')} ({_SPLITS[result.split]}), "
            f"in the lists of {counted(result.nodes, 'node')}"
        )
        columns = f"Recall@{k}", f"NDCG@{k}", f"Precision@{k}"
        rows = {_NAMES[n]: dict(zip(columns, row, strict=True)) for n, row in methods.items()}
        self._say_table(heading, rows)
        best = max(methods, key=lambda name: (methods[name].recall, name == self._method))
        if best != self._method:
            advice = ""
            if "cosine" in (best, self._method):
                advice = f": try --method {'cosine' if best == 'cosine' else 'ranker'}"
            self._job.say(
                f"{_NAMES[best]} beats the {_NAMES[self._method]} on this graph, with a recall of "
                f"{methods[best].recall:.1%} against {methods[self._method].recall:.1%}{advice}"
            )
        lists = {"split": result.split, "nodes": result.nodes, "k": k, "best": best}
        lists |= {name: scores._asdict() for name, scores in methods.items()}
        pairs = {n: getattr(result.pairs, n)._asdict() for n in ("embeddings", "adamic_adar")}
        self._job.result["evaluation"] = {"lists": lists} | result.pairs._asdict() | pairs
        return {heading: rows}

    def _say_pairs(self, result: tasks.SuggestionEvaluation) -> dict[str, Table]:
        pairs = result.pairs
        heading = f"{pairs.held_out:,} held-out edges against as many other pairs"
        rows = {
            name: dict(zip(("AUC", "AP", f"Hits@{pairs.k}"), values, strict=True))
            for name, values in (
                ("plain cosine", pairs.embeddings),
                ("Adamic-Adar", pairs.adamic_adar),
            )
        }
        self._say_table(heading, rows)
        return {heading: rows}

    def _say_table(self, heading: str, rows: Table) -> None:
        self._job.say(f"{heading}:")
        for name, row in rows.items():
            scores = "  ".join(f"{column} {score:6.1%}" for column, score in row.items())
            self._job.say(f"  {name:<20} {scores}")

    def save_model(self) -> None:
        """Fits the embedder, which a report needs too, and saves it if that is wanted."""
        self._z  # noqa: B018
        if self._flags.run.save_model and self._method == "ranker":
            self._ranker.save_with(self._job.embedder)
        self._job.save_model()

    def write(self, with_reasons: bool) -> None:
        graph, relation = self._graph, self._relation
        with needing_memory("listing partners", "ask for a smaller k"):
            if self._method == "cosine":
                found = tasks.links(self._z, graph, k=self._k, relation=relation)
            else:
                found = self._ranker.suggest(graph, self._k)
        sides = graph.bipartite_sets
        if self._method == "cosine" and sides and relation is None:
            self._job.say(
                "the cosine's lists are among all nodes; for lists across the two sides, as the "
                f"evaluation scores them, pass --type {sides.names[0]}"
            )
        columns = found.to_columns()
        if with_reasons:
            columns["reason"] = tasks.explain_links(found, graph, relation=relation)
        self._job.write_table(columns)
        self._describe_training()

    def _describe_training(self) -> None:
        """The ranker needs no encoder, but the result has the same keys with or without one."""
        result = self._job.result
        if "dim" in result:
            return
        result |= {"structural": not self._graph.num_features, "findings": [], "epochs": 0}
        result |= dict.fromkeys(("dim", "batch_size", "loss"))
        result["seconds"] = time.perf_counter() - self._start
        given = asdict(self._flags.training) | {"text_model": None}
        unused = [name for name, value in given.items() if value is not None]
        if unused and not result.get("evaluation"):
            _progress(f"{option(unused[0])} had no effect: the ranker trains vectors of its own")


def _progress(line: str) -> None:
    print(line, file=sys.stderr)
