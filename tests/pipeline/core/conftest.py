import itertools

import pytest

import gapweave as gw
from gapweave.config import parse_config


class Clock:
    def __init__(self):
        self.now = 1_800_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def pipeline(tmp_path, clock):
    """Makes a pipeline fed by push, on a new store unless one is named."""
    numbers = itertools.count()

    def make(**settings):
        defaults = {
            "store": f"store{next(numbers)}",
            "window": "1m",
            "sources": [{"name": "s", "time": "time", "entity": "entity"}],
        }
        return gw.Pipeline(parse_config(defaults | settings, tmp_path), clock=clock)

    return make
