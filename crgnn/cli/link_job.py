"""The steps of crgnn links. Each model is trained when a step first needs it, and at most once."""

import logging
import time
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np
from sklearn.preprocessing import normalize

from crgnn.cli.flags import Flags
from crgnn.cli.job import Job
from crgnn.cli.score_lines import Table, score_lines
from crgnn.cli.shortage import needing_memory
from crgnn.graph import Graph
from crgnn.inference.origins import origins_of
from crgnn.tasks import LinkRanker, SuggestionEvaluation, explain_links, leaks, links
from crgnn.tasks.linking import given_edges
from crgnn.tasks.linking.edge_split import CannotSplit, hide
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.link_evaluation import evaluate_on, fresh_vectors
from crgnn.tasks.linking.link_lists import check_links
from crgnn.wording import counted, option

_NAMES = {"ranker": "learned ranker", "cosine": "plain cosine"}
_NAMES |= {"resource_allocation": "resource allocation", "popularity": "popularity"}
_SPLITS = {"random": "drawn at random", "time": "the latest", "given": "given"}
_log = logging.getLogger(__name__)


class LinkJob:
    def __init__(self, job: Job, flags: Flags, method: str, relation: str | None, k: int) -> None:
        self._job, self._flags, self._method, self._k = job, flags, method, k
        self._start = time.perf_counter()
        saved = LinkRanker.saved_with(job.embedder) if flags.run.from_model else None
        self._saved = saved if saved and relation in (None, saved.relation) else None
        self._relation = self._saved.relation if self._saved else relation
        edges = Edges.of(job.graph, self._relation)
        if job.output:
            check_links(k, len(edges.sources), len(edges.targets))
        job.result["method"] = method

    @cached_property
    def _ranker(self) -> LinkRanker:
        if self._saved:
            try:
                self._saved.check_fits(self._job.graph)
                return self._saved
            except ValueError as difference:
                _log.warning("%s", difference)
        elif self._flags.run.from_model:
            _log.warning("the saved model has no scorer for these links")
        _log.info("learning to rank, from edges that are hidden in turn")
        return self._new_ranker(self._job.graph)

    def _new_ranker(self, graph: Graph) -> LinkRanker:
        with needing_memory("learning to rank"):
            return LinkRanker(self._relation, random_state=self._flags.run.seed).fit(graph)

    def evaluate(self, share: float, test_file: Path | None) -> dict[str, Table]:
        job, run, given = self._job, self._flags.run, None
        if test_file:
            reading = asdict(self._flags.input)
            given, unknown = given_edges.read(test_file, job.graph, self._relation, reading)
            if unknown:
                job.say(f"left out {counted(unknown, 'test edge')} with an id that the graph lacks")
        try:
            hidden = hide(job.graph, self._relation, share, given, run.seed)
        except CannotSplit as error:
            raise ValueError(f"{error}; --no-evaluate skips the evaluation") from None
        whole, ranker = hidden.train is job.graph, None
        saved = option("vectors") if run.vectors else run.from_model and option("from_model")
        if not whole:
            if saved:
                raise ValueError(
                    "the graph has some of the test edges, and so may what was saved: pass a "
                    f"graph without them, or leave out {saved}"
                )
            _log.info("training without %s, to evaluate", counted(hidden.pairs.shape[1], "edge"))
        made_from = origins_of(job.embed()) if saved else []
        caveats = leaks.check(made_from, job.graph, test_edges=hidden.pairs)
        if self._method == "ranker":
            ranker = self._ranker if whole else self._new_ranker(hidden.train)

        def embed() -> np.ndarray:
            if whole:
                return normalize(job.embed())
            with job.embedding():
                return fresh_vectors(hidden, job.embedder, run.seed)

        with needing_memory("evaluating", "pass --no-evaluate"):
            tables = self._say(evaluate_on(hidden, ranker, embed, self._k, run.seed))
        job.say_caveats(caveats)
        return tables

    def _say(self, result: SuggestionEvaluation) -> dict[str, Table]:
        job, k, pairs, ours = self._job, result.k, result.pairs, self._method
        hidden = f"{counted(pairs.held_out, 'hidden edge')} ({_SPLITS[result.split]})"
        of_lists = f"{hidden}, in the lists of {counted(result.nodes, 'node')}"
        columns = f"Recall@{k}", f"NDCG@{k}", f"Precision@{k}"
        lists = {_NAMES[n]: dict(zip(columns, s, strict=True)) for n, s in result.methods.items()}
        job.say("\n".join([f"{of_lists}:", *score_lines(lists, 20)]))
        recall = {name: scores.recall for name, scores in result.methods.items()}
        if (best := max(recall, key=lambda name: (recall[name], name == ours))) != ours:
            other = "ranker" if ours == "cosine" else "cosine"
            advice = f": try --method {other}" * ("cosine" in (best, ours))
            job.say(
                f"{_NAMES[best]} beats the {_NAMES[ours]} on this graph, with a recall of "
                f"{recall[best]:.1%} against {recall[ours]:.1%}{advice}"
            )
        of_pairs = f"{pairs.held_out:,} held-out edges against as many other pairs"
        columns = "AUC", "AP", f"Hits@{pairs.k}"
        both = {"plain cosine": pairs.embeddings, "Adamic-Adar": pairs.adamic_adar}
        aucs = {name: dict(zip(columns, scores, strict=True)) for name, scores in both.items()}
        said = {"split": result.split, "nodes": result.nodes, "k": k, "best": best}
        said |= {name: scores._asdict() for name, scores in result.methods.items()}
        nested = {name: getattr(pairs, name)._asdict() for name in ("embeddings", "adamic_adar")}
        evaluation = {"lists": said} | pairs._asdict() | nested
        job.say("\n".join([f"{of_pairs}:", *score_lines(aucs, 20)]), evaluation=evaluation)
        return {of_lists: lists, of_pairs: aucs}

    def save_model(self) -> None:
        """Fits the embedder, which a report needs too, and saves it if that is wanted."""
        self._job.embed()
        if self._flags.run.save_model and self._method == "ranker":
            self._ranker.save_with(self._job.embedder)
        self._job.save_model()

    def write(self, with_reasons: bool) -> None:
        job, graph, relation = self._job, self._job.graph, self._relation
        with needing_memory("listing partners", "ask for a smaller k"):
            if self._method == "cosine":
                found = links(job.embed(), graph, k=self._k, relation=relation)
            else:
                found = self._ranker.suggest(graph, self._k)
        if self._method == "cosine" and graph.bipartite_sets and relation is None:
            job.say(
                "the cosine's lists are among all nodes; for lists across the two bipartite sets, "
                f"as the evaluation scores them, pass --type {graph.bipartite_sets.names[0]}"
            )
        reasons = {"reason": explain_links(found, graph, relation=relation)} if with_reasons else {}
        job.write_table(found.to_columns() | reasons)
        if "dim" not in job.result:  # No encoder was trained, but the result has the same keys.
            job.result |= {"structural": not graph.num_features, "findings": [], "epochs": 0}
            job.result |= dict.fromkeys(("dim", "batch_size", "loss"))
            job.result["seconds"] = time.perf_counter() - self._start
            given = asdict(self._flags.training) | {"text_model": None}
            unused = [option(name) for name, value in given.items() if value is not None]
            if unused and not job.result.get("evaluation"):
                _log.warning("%s had no effect: the ranker trains vectors of its own", unused[0])
