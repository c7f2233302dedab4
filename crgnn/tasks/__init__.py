"""Uses of embeddings."""

from crgnn.tasks.classification import Classification, classify
from crgnn.tasks.classifying.classifier import Classifier
from crgnn.tasks.clustering import Clustering, cluster
from crgnn.tasks.edge_split import EdgeSplit, split_edges
from crgnn.tasks.fine_tuning import FineTuning, fine_tune
from crgnn.tasks.link_evaluation import LinkEvaluation, LinkScores, evaluate_links
from crgnn.tasks.linking.evaluation import ListScores, SuggestionEvaluation, evaluate_suggestions
from crgnn.tasks.linking.ranker import LinkRanker
from crgnn.tasks.linking.reasons import explain_links
from crgnn.tasks.partners import Links, links
from crgnn.tasks.probe import ProbeScores, linear_probe
from crgnn.tasks.report import write_report

__all__ = [
    "Classification",
    "Classifier",
    "Clustering",
    "EdgeSplit",
    "FineTuning",
    "LinkEvaluation",
    "LinkRanker",
    "LinkScores",
    "Links",
    "ListScores",
    "ProbeScores",
    "SuggestionEvaluation",
    "classify",
    "cluster",
    "evaluate_links",
    "evaluate_suggestions",
    "explain_links",
    "fine_tune",
    "linear_probe",
    "links",
    "split_edges",
    "write_report",
]
