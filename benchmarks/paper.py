"""The two tables of Lee (2017) beside ours: python -m benchmarks.paper [--masks 20]

Iris, unscaled, 3 clusters, m = 2. At 25, 50 and 75% missing, every row loses 1, 2 or 3 of its 4 values.
"""

import argparse

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.datasets import load_iris
from sklearn.metrics.cluster import contingency_matrix

import gapweave as gw

ROWS, SPECIES = load_iris(return_X_y=True)
PAPER_ERRORS = {"OCS": [16.52, 21.14, 29.12], "CMFA": [16.00, 17.33, 23.33]}
PAPER_ENERGIES = {"OCS": [103.44, 124.27, 192.78], "CMFA": [84.17, 99.64, 112.43]}
FILE_ORDER = np.repeat([0, 1, 2], 50)
FITS = {
    "OCS, random start": (gw.OCS, {"init": "random"}),
    "CMFA, random start": (gw.CMFA, {"init": "random"}),
    "OCS": (gw.OCS, {}),
    "CMFA": (gw.CMFA, {}),
    "CMFA, full covariance": (gw.CMFA, {"covariance": "full"}),
    "OCS, file order as its start": (gw.OCS, {"init": FILE_ORDER}),
    "CMFA, file order as its start": (gw.CMFA, {"init": FILE_ORDER}),
}
REASON = """\
With one value left in each row, nothing ties one field's clusters to another's, so no unsupervised start can
reach the paper's 75% column. Starting from rows 1-50, 51-100 and 101-150 does, but on Iris that order is the
true labelling. The paper's energies rise with the missing rate while the energy as it defines it falls,
so only their order is comparable."""


def masked(lost, seed):
    ranks = np.random.default_rng(seed).random(ROWS.shape).argsort(axis=1)
    return np.where(ranks < lost, np.nan, ROWS)


def error_percent(labels):
    matches = contingency_matrix(SPECIES, labels)
    return 100 * (1 - matches[linear_sum_assignment(matches, maximize=True)].sum() / len(labels))


def measure(name, lost, masks):
    """The mean error and energy of one of `FITS`."""
    kind, settings = FITS[name]
    models = [kind(3, seed=seed, **settings).fit(masked(lost, seed)) for seed in range(masks)]
    return np.mean([(error_percent(model.labels_), model.energy_) for model in models], axis=0)


def print_table(title, paper, ours):
    print(f"| {title} | 25% | 50% | 75% |\n|---|--:|--:|--:|")
    for name, values in ({f"paper, {name}": values for name, values in paper.items()} | ours).items():
        print(f"| {name} | {' | '.join(f'{value:.2f}' for value in values)} |")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--masks", type=int, default=50)
    masks = parser.parse_args().masks
    results = {name: np.array([measure(name, lost, masks) for lost in (1, 2, 3)]) for name in FITS}
    print(f"Means of {masks} masks.\n")
    print_table("Errors, %", PAPER_ERRORS, {name: result[:, 0] for name, result in results.items()})
    energies = {name: result[:, 1] for name, result in results.items() if "full" not in name}
    print_table("Final energy", PAPER_ENERGIES, energies)
    print(REASON)


if __name__ == "__main__":
    main()
