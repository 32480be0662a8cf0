"""The algorithms on plain float arrays, in which NaN is a gap and nothing is infinite.

Drivers import NumPy and numba only, trust their arguments, and give the same result for any thread count.
"""
