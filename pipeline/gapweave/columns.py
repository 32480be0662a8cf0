"""The names of the fused table's own columns."""

ROW_COLUMNS = ("entity", "time", "stage", "cluster", "membership", "density_cluster")
READING_COLUMNS = ("_arrival", "_source", "_status", "_key", "_origin", "_line", "_rejects", "_withdraws")
STATE, LOW, HIGH = "__state", "__lo", "__hi"
OBSERVED, IMPUTED, MISSING = "observed", "imputed", "missing"
NOISE = -1
MERGED, LATE, DUPLICATE, REJECTED, WITHDRAWN = "merged", "late", "duplicate", "rejected", "withdrawn"
