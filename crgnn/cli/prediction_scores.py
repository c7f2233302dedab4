"""The scores of crgnn classify and crgnn regress, in words and for --json."""

from crgnn.cli.job import Job
from crgnn.cli.score_lines import score_lines
from crgnn.tasks import Classification, Regression
from crgnn.tasks.prediction.class_scores import is_binary
from crgnn.tasks.prediction.intervals import COVERAGE
from crgnn.tasks.prediction.reasons import in_words
from crgnn.wording import counted, quoted

_SHOWN_CLASSES, _CLEARLY = 12, 0.005


def say_class_scores(job: Job, result: Classification, noun: str = "node") -> None:
    key, word = ("micro_f1", "micro-F1") if result.classifier.several else ("accuracy",) * 2
    words = {key: word, "macro_f1": "macro-F1", "average_precision": "average precision"}
    has_two = is_binary(sizes := result.per_class["held_out"], result.classifier.several)
    words |= {"auc": "AUC"} if has_two else {}
    columns = zip(*(column.tolist() for column in result.per_class.values()), strict=True)
    classes = [dict(zip(result.per_class, row, strict=True)) for row in columns]
    job.say(
        f"{word} {result.scores[key]:.1%} and macro-F1 {result.macro_f1:.1%}, on "
        f"{result.held_out:,} held-out {noun}s",
        **result.scores,
        held_out=result.held_out,
        baselines=result.baselines,
        per_class=[{n: v if v == v else None for n, v in row.items()} for row in classes],  # NaN.
    )
    methods = {"crgnn": result.scores, **result.baselines}
    rows = {name: {w: scores[k] for k, w in words.items()} for name, scores in methods.items()}
    job.say("\n".join(score_lines(rows, 34)))
    if has_two:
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
        job.say(f"{line}  on {counted(row['held_out'], noun)}")
    job.say_caveats(result.caveats)


def say_value_scores(job: Job, result: Regression, noun: str = "node") -> None:
    scores, methods = result.scores, {"crgnn": result.scores, **result.baselines}
    job.say(
        f"R² {scores['r2']:.3f} and mean absolute error {in_words(scores['mae'])}, on "
        f"{result.held_out:,} held-out {noun}s",
        **scores,
        held_out=result.held_out,
        baselines=result.baselines,
    )
    for name, own in methods.items():
        job.say(f"  {name:<34} R² {own['r2']:6.3f}  mean absolute error {in_words(own['mae'])}")
    for key, word, sign in ("r2", "R²", 1), ("mae", "mean absolute error", -1):
        best = max(methods, key=lambda name: sign * methods[name][key])
        if sign * ((theirs := methods[best][key]) - scores[key]) > _CLEARLY * max(
            scores[key], sign
        ):
            job.say(
                f"in {word}, {best} did better: {in_words(theirs)} against {in_words(scores[key])}"
            )
    job.say(
        f"the {COVERAGE:.0%} intervals cover {scores['coverage']:.1%} of them, and are "
        f"{in_words(scores['width'])} wide on average"
    )
    job.say_caveats(result.caveats)
