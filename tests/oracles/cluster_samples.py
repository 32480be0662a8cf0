"""Rows for the clustering tests, and what is known to be true of them."""

import numpy as np
from hypothesis import strategies as st


def blobs(count, clusters, fields, seed=0, spread=0.5):
    """Rows, their true labels and the true centres."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(-10, 10, (clusters, fields))
    truth = rng.permutation(count) % clusters
    return centres[truth] + rng.normal(0, spread, (count, fields)), truth, centres


def with_gaps(rows, share=0.2, seed=1):
    """Every row keeps a value, and the first row all of them."""
    rng = np.random.default_rng(seed)
    hidden = rng.random(rows.shape) < share
    hidden[np.arange(len(rows)), rng.integers(rows.shape[1], size=len(rows))] = hidden[0] = False
    return np.where(hidden, np.nan, rows)


def records(rows):
    """Dicts in which a gap is an absent key."""
    return [{f"f{field}": x for field, x in enumerate(row) if x == x} for row in np.asarray(rows).tolist()]


@st.composite
def tables(draw, most_rows=100, most_fields=9, gaps=True, ties=True):
    """Sizes either side of a tile's; with `ties`, values may be rounded so that distances are often equal."""
    seed, fields = draw(st.integers(0, 2**16)), draw(st.integers(1, most_fields))
    count, clusters = draw(st.integers(8, most_rows)), draw(st.integers(1, 5))
    rows = blobs(count, clusters, fields, seed, draw(st.sampled_from([0.5, 3])))[0]
    rows = rows.round(draw(st.sampled_from([0, 1, 15]))) if ties else rows
    return with_gaps(rows, draw(st.sampled_from([0, 0.2, 0.6])), seed) if gaps else rows


def same_partition(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))
