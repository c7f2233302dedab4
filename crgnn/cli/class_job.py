"""The steps of crgnn classify."""

import numpy as np

from crgnn.cli.job import Job
from crgnn.cli.score_lines import score_lines
from crgnn.graph import Graph
from crgnn.graph.graph import changed
from crgnn.ingest.labels import Labels
from crgnn.tasks import Classification, Classifier, classify
from crgnn.tasks.classification.class_scores import is_binary
from crgnn.tasks.classification.node_classes import check_classes, prediction_columns
from crgnn.tasks.task_nodes import TaskNodes, labelled_type
from crgnn.wording import counted, quoted

_SHOWN_CLASSES, _CLEARLY = 12, 0.005


def run(job: Job, with_probabilities: bool, vectors_only: bool) -> None:
    """A saved model's classifier is used, unless the user named labels to learn from."""
    saved = Classifier.saved_with(job.embedder) if job.flags.from_model else None
    if saved and _has_guessed_labels(job.graph):
        job.graph = changed(
            job.graph, labels=None, classes=None, label_sets=None, label_column=None
        )
    graph, asked, result = job.graph, job.node_type, None
    job.node_type = asked or labelled_type(graph) or (saved.type if saved else None)
    nodes = TaskNodes.of(graph, job.node_type)
    if saved and nodes.labels is None:
        if nodes.type != saved.type and graph.node_types.several:
            raise ValueError(f"the saved classifier is for the type {quoted(saved.type)}")
        if vectors_only:
            raise ValueError("--vectors-only has no effect on a saved classifier")
        if not job.output:
            raise ValueError(
                "the saved classifier scores nothing: pass --output, or labels to learn"
            )
        classifier, probabilities = saved, saved.probabilities(job.embed(), graph)
        labelled = counted(len(probabilities), "node")
        job.say(f"labelled {labelled} with the saved classifier", held_out=0)
    else:
        if asked and nodes.labels is None and graph.labels is not None:
            raise ValueError(f"no node of the type {quoted(asked)} has a label")
        check_classes(nodes)
        job.check_before_training(nodes)
        z, seed = job.embed(), job.flags.seed
        result = classify(z, graph, type=nodes.type, vectors_only=vectors_only, random_state=seed)
        classifier, probabilities = result.classifier, result.probabilities
        _say_scores(job, result)
    job.node_type = classifier.type
    if job.flags.save_model:
        classifier.save_with(job.embedder)
        job.save_model()
    found = prediction_columns(classifier, probabilities, with_probabilities)
    found["class"] = _joined(found["class"]) if classifier.several else found["class"]
    first = {name: found[name] for name in ("class", "probability")}
    job.write_by_node(first | {"given_label": _given(nodes.labels, len(probabilities))} | found)
    job.finish(classification=result)


def _has_guessed_labels(graph: Graph) -> bool:
    """As a prepared folder may, which was made with no thought of a saved classifier."""
    return any(
        own.get("label_column") and "label_column" not in own["stated"] and "label_table" not in own
        for own in (graph.schema or {}).get("nodes", {}).values()
    )


def _say_scores(job: Job, result: Classification) -> None:
    key, word = ("micro_f1", "micro-F1") if result.classifier.several else ("accuracy",) * 2
    words = {key: word, "macro_f1": "macro-F1", "average_precision": "average precision"}
    columns = zip(*(column.tolist() for column in result.per_class.values()), strict=True)
    classes = [dict(zip(result.per_class, row, strict=True)) for row in columns]
    job.say(
        f"{word} {result.scores[key]:.1%} and macro-F1 {result.macro_f1:.1%}, on "
        f"{result.held_out:,} held-out nodes",
        **result.scores,
        held_out=result.held_out,
        baselines=result.baselines,
        per_class=[{n: v if v == v else None for n, v in row.items()} for row in classes],  # NaN.
    )
    methods = {"crgnn": result.scores, **result.baselines}
    rows = {name: {w: scores[k] for k, w in words.items()} for name, scores in methods.items()}
    job.say("\n".join(score_lines(rows, 34)))
    if is_binary(sizes := result.per_class["held_out"], result.classifier.several):
        job.say(
            f"the average precision is that of the class {quoted(result.classes[sizes.argmin()])}"
        )
    for measure, ours in rows["crgnn"].items():
        best = max(rows, key=lambda name: rows[name][measure])
        if (theirs := rows[best][measure]) > ours + _CLEARLY:
            job.say(f"in {measure}, {best} did better: {theirs:.1%} against {ours:.1%}")
    largest = sorted(classes, key=lambda row: -row["held_out"])[:_SHOWN_CLASSES]
    job.say("by class:" if len(largest) == len(classes) else "the largest classes; --json has all:")
    for row in largest:
        scores = {n.replace("_", " "): row[n] for n in ("precision", "recall", "average_precision")}
        (line,) = score_lines({quoted(row["class"]): scores}, 21)
        job.say(f"{line}  on {counted(row['held_out'], 'node')}")
    job.say_caveats(result.caveats)


def _joined(sets: np.ndarray | list[np.ndarray]) -> np.ndarray:
    return np.array(["|".join(map(str, own)) for own in sets], object)


def _given(known: Labels | None, count: int) -> np.ndarray:
    if known is None:
        return np.ma.masked_all(count, object)
    if known.sets is None:
        return np.ma.array(known.classes[known.numbers], mask=known.numbers < 0)
    sets = np.split(known.classes[known.sets.indices], known.sets.indptr[1:-1])
    return np.ma.array(_joined(sets), mask=np.diff(known.sets.indptr) == 0)
