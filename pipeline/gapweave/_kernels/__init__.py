"""numba loops over plain arrays. Each file holds a kernel with its helpers, as numba's cache requires."""
