"""The steps of crgnn classify."""

import math
from typing import Any

import numpy as np

from crgnn.cli.job import Job
from crgnn.io.labels import Labels
from crgnn.tasks import Classification, Classifier, classification
from crgnn.tasks.labels import labelled_type, numbered_labels, of_type
from crgnn.wording import counted, quoted

_SHOWN_CLASSES = 12
_CLEARLY = 0.005
_MEASURES = {
    "accuracy": "accuracy",
    "macro_f1": "macro-F1",
    "average_precision": "average precision",
}


def run(job: Job, with_probabilities: bool, vectors_only: bool) -> None:
    """Labels in the graph train a classifier. Without any, a saved model's is used."""
    saved = Classifier.saved_with(job.embedder) if job.flags.from_model else None
    asked = job.node_type
    job.node_type = asked or labelled_type(job.graph) or (saved.type if saved else None)
    part = of_type(job.graph, job.node_type)
    known, result = numbered_labels(part, part.num_nodes), None
    if saved and known is None:
        if job.node_type != saved.type and job.graph.node_types.several:
            raise ValueError(f"the saved classifier is for the type {quoted(saved.type)}")
        if vectors_only:
            raise ValueError("--vectors-only has no effect on a saved classifier")
        if not job.output:
            raise ValueError("with no labels there is nothing to score: pass --output")
        job.node_type = saved.type
        classifier, chances = saved, saved.probabilities(job.embed(), job.graph)
        job.say(f"labelled {counted(len(chances), 'node')} with the saved classifier", held_out=0)
    else:
        if asked and known is None and job.graph.labels is not None:
            raise ValueError(f"no node of the type {quoted(asked)} has a label")
        classification.check_classes(part, part.num_nodes)
        options: Any = {"type": job.node_type, "random_state": job.flags.seed}
        result = classification.classify(
            job.embed(), job.graph, vectors_only=vectors_only, **options
        )
        classifier, chances = result.classifier, result.probabilities
        _say_scores(job, result)
    if job.flags.save_model:
        classifier.save_with(job.embedder)
        job.save_model()
    guesses = classification.predictions(classifier, chances)
    columns = {"class": _joined(guesses) if classifier.several else guesses}
    columns |= {"probability": chances.max(axis=1), "given_label": _given(known, len(chances))}
    job.write_by_node(
        columns
        | (classification.by_class(classifier.classes, chances) if with_probabilities else {})
    )
    job.finish(classification=result)


def _say_scores(job: Job, result: Classification) -> None:
    several, table = result.classifier.several, result.per_class
    measures = _MEASURES
    if several:
        measures = {"micro_f1": "micro-F1"} | {n: w for n, w in measures.items() if n != "accuracy"}
    lead = next(iter(measures))
    rows = [
        dict(zip(table, row, strict=True))
        for row in zip(*(c.tolist() for c in table.values()), strict=True)
    ]
    job.say(
        f"{measures[lead]} {result.scores[lead]:.1%} and macro-F1 {result.macro_f1:.1%}, on "
        f"{result.held_out:,} held-out nodes",
        **result.scores,
        held_out=result.held_out,
        baselines=result.baselines,
        per_class=[{n: None if _is_nan(v) else v for n, v in row.items()} for row in rows],
    )
    for name, scores in {"crgnn": result.scores, **result.baselines}.items():
        job.say(f"  {name:<33}" + "".join(f"  {w} {scores[n]:6.1%}" for n, w in measures.items()))
    for measure, words in measures.items():
        name, scores = max(result.baselines.items(), key=lambda baseline: baseline[1][measure])
        if scores[measure] > result.scores[measure] + _CLEARLY:
            both = f"{scores[measure]:.1%} against {result.scores[measure]:.1%}"
            job.say(f"in {words}, {name} did better: {both}")
    largest = sorted(rows, key=lambda row: -row["held_out"])[:_SHOWN_CLASSES]
    job.say("by class:" if len(largest) == len(rows) else "the largest classes; --json has all:")
    for row in largest:
        shares = {n: "     -" if _is_nan(row[n]) else f"{row[n]:6.1%}" for n in list(row)[1:4]}
        cells = "".join(f"  {name.replace('_', ' ')} {share}" for name, share in shares.items())
        job.say(f"  {quoted(row['class']):<20}{cells}  on {counted(row['held_out'], 'node')}")


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _joined(sets: Any) -> np.ndarray:
    return np.array(["|".join(map(str, own)) for own in sets], object)


def _given(known: Labels | None, count: int) -> np.ndarray:
    if known is None:
        return np.ma.masked_all(count, object)
    if known.sets is None:
        return np.ma.array(known.classes[known.numbers], mask=known.numbers < 0)
    sets = np.split(known.classes[known.sets.indices], known.sets.indptr[1:-1])
    return np.ma.array(_joined(sets), mask=np.diff(known.sets.indptr) == 0)
