"""numba loops over plain arrays."""
