"""Clustering with gaps. Estimators validate, `drivers` step on plain arrays, and `_kernels` loop."""
