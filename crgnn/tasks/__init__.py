"""Uses of embeddings."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crgnn.tasks.clustering.node_clusters import Clustering, DetailedClustering, cluster
    from crgnn.tasks.forecasting.forecaster import Forecaster
    from crgnn.tasks.forecasting.forecasts import forecast_classes, forecast_values
    from crgnn.tasks.linking.edge_split import EdgeSplit, split_edges
    from crgnn.tasks.linking.estimator import LinkRanker
    from crgnn.tasks.linking.link_evaluation import (
        LinkEvaluation,
        LinkScores,
        ListScores,
        SuggestionEvaluation,
        evaluate_links,
        evaluate_suggestions,
    )
    from crgnn.tasks.linking.link_lists import Links, links
    from crgnn.tasks.linking.reasons import explain_links
    from crgnn.tasks.linking.recommender import Recommender, Suggestions
    from crgnn.tasks.prediction.classifier import Classifier
    from crgnn.tasks.prediction.fine_tuning import FineTuning, fine_tune
    from crgnn.tasks.prediction.node_classes import Classification, classify
    from crgnn.tasks.prediction.node_values import Regression, regress
    from crgnn.tasks.prediction.regressor import Regressor
    from crgnn.tasks.probe import ProbeScores, linear_probe
    from crgnn.tasks.report.page import write_report

__all__ = [
    "Classification",
    "Classifier",
    "Clustering",
    "DetailedClustering",
    "EdgeSplit",
    "FineTuning",
    "Forecaster",
    "LinkEvaluation",
    "LinkRanker",
    "LinkScores",
    "Links",
    "ListScores",
    "ProbeScores",
    "Recommender",
    "Regression",
    "Regressor",
    "SuggestionEvaluation",
    "Suggestions",
    "classify",
    "cluster",
    "evaluate_links",
    "evaluate_suggestions",
    "explain_links",
    "fine_tune",
    "forecast_classes",
    "forecast_values",
    "linear_probe",
    "links",
    "regress",
    "split_edges",
    "write_report",
]

_HOMES = {
    "clustering.node_clusters": "Clustering DetailedClustering cluster",
    "forecasting.forecaster": "Forecaster",
    "forecasting.forecasts": "forecast_classes forecast_values",
    "linking.edge_split": "EdgeSplit split_edges",
    "linking.estimator": "LinkRanker",
    "linking.link_evaluation": "LinkEvaluation LinkScores ListScores SuggestionEvaluation "
    "evaluate_links evaluate_suggestions",
    "linking.link_lists": "Links links",
    "linking.reasons": "explain_links",
    "linking.recommender": "Recommender Suggestions",
    "prediction.classifier": "Classifier",
    "prediction.fine_tuning": "FineTuning fine_tune",
    "prediction.node_classes": "Classification classify",
    "prediction.node_values": "Regression regress",
    "prediction.regressor": "Regressor",
    "probe": "ProbeScores linear_probe",
    "report.page": "write_report",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that one task does not wait for the others' libraries.
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    if name == "clustering":  # The manual names two of its classes.
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
