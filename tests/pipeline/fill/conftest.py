import numpy as np
import pandas as pd
import pytest

from gapweave.panel import Field, Panel

HOUR = 3_600_000_000


@pytest.fixture(scope="session")
def fleet():
    """Makes whole hourly rows: `a` and `b` move together within an entity, and `a` across the fleet."""

    def make(entities=3, windows=400, seed=0):
        random = np.random.default_rng(seed)

        def wander(*shape):
            return np.cumsum(random.normal(size=shape), axis=0)

        a = 100 + wander(windows, 1) + 0.3 * wander(windows, entities)
        b = 2 * a + random.normal(0, 0.2, a.shape)
        times = pd.date_range("2024-03-01", periods=windows, freq="h", tz="UTC", unit="us")
        names = [f"n{number:03}" for number in range(entities)]
        keys = {"time": times.repeat(entities), "entity": np.tile(names, windows)}
        return pd.DataFrame({**keys, "a": a.ravel(), "b": b.ravel()})

    return make


@pytest.fixture(scope="session")
def holes():
    """Takes a share of the cells out of a frame's numeric columns."""

    def punch(frame, share=0.1, seed=1):
        numbers = frame.select_dtypes("number")
        return frame.assign(**numbers.mask(np.random.default_rng(seed).random(numbers.shape) < share))

    return punch


@pytest.fixture(scope="session")
def as_panel():
    def convert(frame, circular=()):
        numbers = frame.select_dtypes("number")
        codes, names = pd.factorize(frame["entity"])
        fields = [Field(name, circular=360.0 if name in circular else None) for name in numbers]
        times = frame["time"].astype("int64").to_numpy().copy()
        return Panel(list(names), fields, codes, times, np.array(numbers, float, order="C"))

    return convert


@pytest.fixture(scope="session")
def judge():
    """A filled frame's mean error and coverage in one field."""

    def score(filled, truth, field, rows=True):
        gaps = (filled[f"{field}__state"] == "imputed") & rows
        assert gaps.any()
        inside = truth[field].between(filled[f"{field}__lo"], filled[f"{field}__hi"])
        return (filled[field] - truth[field]).abs()[gaps].mean(), inside[gaps].mean()

    return score


@pytest.fixture(scope="session")
def line_error():
    def score(gappy, truth, field, rows=True):
        lines = gappy.groupby("entity")[field].transform(lambda own: own.interpolate(limit_direction="both"))
        return (lines - truth[field]).abs()[gappy[field].isna() & rows].mean()

    return score
