"""Uses of embeddings."""

from crgnn.tasks.clustering.node_clusters import Clustering, DetailedClustering, cluster
from crgnn.tasks.forecasting.forecaster import Forecaster
from crgnn.tasks.forecasting.forecasts import forecast_classes, forecast_values
from crgnn.tasks.linking.edge_split import EdgeSplit, split_edges
from crgnn.tasks.linking.link_evaluation import (
    LinkEvaluation,
    LinkScores,
    ListScores,
    SuggestionEvaluation,
    evaluate_links,
    evaluate_suggestions,
)
from crgnn.tasks.linking.link_lists import Links, links
from crgnn.tasks.linking.ranker import LinkRanker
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
