"""The steps of crgnn links. Each model is trained when a step first needs it, and at most once."""

import logging
import time
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from crgnn.base_embedder import on_device
from crgnn.cli.flags import Flags
from crgnn.cli.inputs import given_in
from crgnn.cli.job import Job
from crgnn.cli.score_lines import Table, score_lines
from crgnn.cli.shortage import needing_memory
from crgnn.graph import Graph
from crgnn.graph.edge_rows import time_in_words
from crgnn.inference.origins import origins_of
from crgnn.tasks import leaks
from crgnn.tasks.linking import given_edges
from crgnn.tasks.linking.edge_split import CannotSplit, Hidden, hide
from crgnn.tasks.linking.link_edges import Edges, check_repeats
from crgnn.tasks.linking.link_lists import as_links, check_links, links
from crgnn.tasks.linking.ranker import BaseRanker
from crgnn.tasks.linking.reasons import explain_links
from crgnn.tasks.linking.recommender import Recommender
from crgnn.tasks.linking.served_arrays import ServedArrays
from crgnn.wording import counted, option

if TYPE_CHECKING:  # It imports scikit-learn, which the lists do without.
    from crgnn.tasks.linking.link_evaluation import SuggestionEvaluation

_NAMES = {"ranker": "learned ranker", "cosine": "plain cosine"}
_NAMES |= {"resource_allocation": "resource allocation", "popularity": "popularity"}
_NAMES |= {"latest_partners": "latest partners", "recent_popularity": "recent popularity"}
_SPLITS = {"random": "drawn at random", "time": "the latest", "given": "given"}
_log = logging.getLogger(__name__)


class LinkJob:
    def __init__(
        self,
        job: Job,
        flags: Flags,
        method: str,
        relation: str | None,
        k: int,
        repeats: bool,
        new_share: float | None,
    ) -> None:
        self._job, self._flags, self._method, self._k = job, flags, method, k
        self._start = time.perf_counter()
        saved = BaseRanker.saved_with(job.embedder) if flags.run.from_model else None
        fits = saved and relation in (None, saved.relation) and saved.repeats >= repeats
        self._saved = saved if fits else None
        self._options: dict[str, Any] = {"device": flags.run.device}
        self._options |= {} if new_share is None else {"new_share": new_share}
        self._repeats = method == "ranker" and (self._saved.repeats if self._saved else repeats)
        self._relation = self._saved.relation if self._saved else relation
        edges = Edges.of(job.graph, self._relation, self._repeats)
        check_repeats(edges)
        if job.output:
            check_links(k, len(edges.sources), len(edges.targets))
        job.result["method"] = method
        self._served: ServedArrays | None = None

    @cached_property
    def _ranker(self) -> BaseRanker:
        if self._saved:
            try:
                self._saved.check_fits(self._job.graph)
                vars(self._saved).update(self._options)
                return self._saved
            except ValueError as difference:
                _log.warning("%s", difference)
        elif self._flags.run.from_model:
            _log.warning("the saved model has no scorer for these links")
        _log.info("learning to rank, from edges that are hidden in turn")
        return self._new_ranker(self._job.graph)

    def _new_ranker(self, graph: Graph) -> BaseRanker:
        embedder = self._job.embedder
        # A model of the preset v1 can be applied, but not trained again.
        options: dict[str, Any] = self._options | {
            "embedder": None if embedder.preset == "v1" else embedder
        }
        options["vectors"] = True if given_in(self._flags.training) else "auto"
        options |= {"repeats": self._repeats, "random_state": self._flags.run.seed}
        with needing_memory("learning to rank"):
            return BaseRanker(self._relation, **options).fit(graph)

    def _vectors(self) -> np.ndarray | None:
        """The job's own, if they are those that the ranker reads."""
        job, ranker = self._job, self._ranker
        return job.embed() if ranker.embeds_ and ranker.embedder is job.embedder else None

    def evaluate(self, share: float, test_file: Path | None) -> dict[str, Table]:
        from crgnn.tasks.linking.link_evaluation import evaluate_on, fresh_vectors

        job, run, given = self._job, self._flags.run, None
        if test_file:
            reading = asdict(self._flags.input)
            given, unknown = given_edges.read(test_file, job.graph, self._relation, reading)
            if unknown:
                job.say(f"left out {counted(unknown, 'test edge')} with an id that the graph lacks")
        try:
            hidden = hide(job.graph, self._relation, share, given, run.seed, self._repeats)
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
        unseen = hidden.future.new if hidden.future else hidden.pairs  # Repeats are history.
        caveats = leaks.check(made_from, job.graph, test_edges=unseen if unseen.size else None)
        if self._method == "ranker":
            ranker = self._ranker if whole else self._new_ranker(hidden.train)
        if whole:
            z = job.embed()
        else:
            with job.embedding():
                z = fresh_vectors(hidden, job.embedder, run.seed)
        shared = ranker is not None and ranker.embedder is job.embedder
        hidden = hidden._replace(train=on_device(job.embedder, hidden.train))
        with needing_memory("evaluating", "pass --no-evaluate"):
            tables = self._say(evaluate_on(hidden, ranker, z, self._k, run.seed, shared), hidden)
        job.say_caveats(caveats)
        return tables

    def _say(self, result: "SuggestionEvaluation", split: Hidden) -> dict[str, Table]:
        job, k, pairs, ours = self._job, result.k, result.pairs, self._method
        hidden = f"{counted(pairs.held_out, 'hidden edge')} ({_SPLITS[result.split]})"
        of_lists = f"{hidden}, in the lists of {counted(result.nodes, 'node')}"
        columns = f"Recall@{k}", f"NDCG@{k}", f"Precision@{k}"
        lists = {_NAMES[n]: dict(zip(columns, s, strict=True)) for n, s in result.methods.items()}
        for part, scores in (result.parts or {}).items():
            for name, own in scores.items():
                lists[_NAMES[name]][f"of {part}"] = own.recall
        job.say("\n".join([f"{of_lists}:", *score_lines(lists, 20)]))
        future = self._say_future(split)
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
        for part, scores in (result.parts or {}).items():
            said[part] = {name: own._asdict() for name, own in scores.items()}
        nested = {name: getattr(pairs, name)._asdict() for name in ("embeddings", "adamic_adar")}
        evaluation = {"lists": said} | pairs._asdict() | nested | future
        job.say("\n".join([f"{of_pairs}:", *score_lines(aucs, 20)]), evaluation=evaluation)
        return {of_lists: lists, of_pairs: aucs}

    def _say_future(self, hidden: Hidden) -> dict[str, Any]:
        if (future := hidden.future) is None:
            return {}
        new, again, repeated = future.new.shape[1], future.repeats.shape[1], future.repeated_rows
        rows = f"the {counted(future.rows, 'test row')}"
        if future.cut is not None:
            has_dates = any(own.has_dates for own in self._job.graph.edge_rows)
            rows += f" after {time_in_words(future.cut, has_dates)}"
        self._job.say(
            f"{rows}: {counted(new, 'new pair')}, and {counted(again, 'pair')} that met before"
            + ", which the scores leave out" * (bool(again) and not hidden.repeats)
        )
        if not hidden.repeats and 2 * repeated > future.rows:
            self._job.say(
                f"{repeated / future.rows:.0%} of those rows repeat a pair, and these lists "
                f"offer no earlier partner: {option('repeats')} does"
            )
        counts = {"rows": future.rows, "repeated_rows": repeated, "new": new, "repeats": again}
        return {"future": counts | {"cut": future.cut}}

    def save_model(self) -> None:
        """Fits the embedder, which a report needs too, and saves it if that is wanted."""
        self._job.embed()
        if self._flags.run.save_model and self._method == "ranker":
            self._ranker.save_with(self._job.embedder)
        self._job.save_model()

    def save_recommender(self, folder: Path) -> None:
        job, ranker, z = self._job, self._ranker, self._vectors()
        with needing_memory("making the recommender", "ask for a smaller k"):
            self._served = ServedArrays.of(ranker, job.graph, self._k, z)
            Recommender(self._served).save(folder)
        job.say(f"wrote {folder}: a recommender", recommender=str(folder))

    def write(self, with_reasons: bool) -> None:
        job, graph, relation = self._job, self._job.graph, self._relation
        options: dict[str, Any] = {"relation": relation, "device": self._flags.run.device}
        with needing_memory("listing partners", "ask for a smaller k"):
            if self._method == "cosine":
                found = links(job.embed(), graph, k=self._k, **options)
            elif self._served:
                found = as_links(*self._served.lists(self._k), graph, relation)
            else:
                found = self._ranker.suggest(graph, self._k, z=self._vectors())
        if self._method == "cosine" and graph.bipartite_sets and relation is None:
            job.say(
                "the cosine's lists are among all nodes; for lists across the two bipartite sets, "
                f"as the evaluation scores them, pass --type {graph.bipartite_sets.names[0]}"
            )
        reasons = {"reason": explain_links(found, graph, **options)} if with_reasons else {}
        job.write_table(found.to_columns() | reasons)
        if "dim" not in job.result:  # No encoder was trained, but the result has the same keys.
            job.result |= {"structural": not graph.num_features, "findings": [], "epochs": 0}
            job.result |= dict.fromkeys(("dim", "batch_size", "loss"))
            job.result["seconds"] = time.perf_counter() - self._start
