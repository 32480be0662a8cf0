import numpy as np
import pytest

from gapweave.config.regimes import ClusterConfig, ReclusterConfig
from gapweave.panel import Field, Panel
from gapweave.regimes.fit import fit_regimes


class Stream:
    """Panels of one entity, each later than the one before."""

    def __init__(self):
        self.random, self.now = np.random.default_rng(7), 0

    def of(self, values, fields=None):
        values = np.array(values, float, order="C")
        time, self.now = self.now + np.arange(len(values)), self.now + len(values)
        fields = fields or [Field(f"f{number}") for number in range(values.shape[1])]
        return Panel(["one"], fields, np.zeros(len(values), np.int64), time, values)

    def blobs(self, centres, rows=3000, shares=None, dropped=0.0):
        """Rows about these centres with a standard deviation of 1, and each row's centre."""
        centres = np.array(centres, float)
        which = self.random.choice(len(centres), rows, p=shares)
        values = centres[which] + self.random.standard_normal((rows, centres.shape[1]))
        values[self.random.random(values.shape) < dropped] = np.nan
        return self.of(values), which


@pytest.fixture
def stream():
    return Stream()


@pytest.fixture
def fit():
    def run(panel, previous=None, method="ocs", **cluster):
        return fit_regimes(panel, previous, ClusterConfig(**cluster), ReclusterConfig(method=method))

    return run
