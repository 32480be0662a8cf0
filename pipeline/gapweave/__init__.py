"""Merge, cluster and fill late, duplicated and gappy sensor streams.

The public names are in `__init__.pyi`, and load on first use: the estimators bring scikit-learn and river,
which the pipeline does not need.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
