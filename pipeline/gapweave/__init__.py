"""Merge, cluster and fill late, duplicated and gappy sensor streams.

Names load on first use: the estimators bring scikit-learn and river, which the pipeline does not need.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Pipeline": "pipeline",
    "read": "store.fused",
    "impute": "fill.impute",
    "backtest": "fill.backtest",
    "MiniBatchKMeans": "cluster.minibatch_kmeans",
    "OnlineDBSCAN": "cluster.online_dbscan",
    "KMeans": "cluster.kmeans",
    "DBSCAN": "cluster.dbscan",
    "Agglomerative": "cluster.agglomerative",
    "OCS": "cluster.ocs",
    "CMFA": "cluster.cmfa",
    "silhouette_samples": "cluster.silhouette",
    "silhouette_score": "cluster.silhouette",
    "choose_k": "cluster.silhouette",
    "sensor_health": "health.sensors",
    "outliers": "health.outliers",
    "write_report": "report.page",
    "plot_series": "report.plots",
    "plot_silhouette": "report.plots",
    "plot_dendrogram": "report.plots",
    "GapweaveError": "errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gapweave' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"gapweave.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
