"""Groups of nodes, by k-means or as communities."""

from crgnn.tasks.clustering.descriptions import ClusterDescription
from crgnn.tasks.clustering.node_clusters import Clustering, DetailedClustering, cluster

__all__ = ["ClusterDescription", "Clustering", "DetailedClustering", "cluster"]
