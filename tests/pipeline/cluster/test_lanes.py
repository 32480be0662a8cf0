"""The vector arithmetic under the kernels."""

import os
import subprocess
import sys

import numpy as np

from gapweave._kernels.jit import exact_kernel
from gapweave._kernels.lanes import WIDTH, load, store
from gapweave._kernels.tiles import exp, log


def test_exp_and_log_are_accurate_over_their_whole_range():
    @exact_kernel
    def both(powers, exps, logs):
        for tile in range(len(powers)):
            store(exp(load(powers, tile)), exps, tile)
            store(log(load(exps, tile)), logs, tile)

    powers = np.r_[np.linspace(-690, 700, 3200), np.linspace(-1, 1, 3200), [-np.inf] * WIDTH].reshape(
        -1, WIDTH
    )
    exps, logs = np.empty_like(powers), np.empty_like(powers)
    both(powers, exps, logs)
    np.testing.assert_allclose(exps, np.exp(powers), rtol=1e-13)
    np.testing.assert_allclose(logs[:-1], np.log(exps[:-1]), rtol=1e-14)


def test_kernels_give_the_same_results_with_the_jit_off():
    script = """if True:
        import numpy as np
        from gapweave.cluster.drivers import annealing, donors, fuzzy, lloyd, silhouette, window
        rng = np.random.default_rng(0)
        rows = rng.normal(size=(40, 5)) + 4 * (np.arange(40) % 2)[:, None]
        rows[2:][rng.random((38, 5)) < 0.2] = np.nan
        schedule = annealing.Schedule(cooling=0.1, chain_length=1)
        fit = fuzzy.fit_fuzzy(rows, rows[:2], m=1.7, covariance="full", max_iter=3, tol=0, schedule=schedule)
        means, density = lloyd.lloyd(rows, rows[:2]), window.DensityWindow(1.8, 3, 36, 5)
        density.slide(donors.completed(rows, rows))
        print(*fit.completed.flat, *means.centres.flat, *density.labels())
        print(*silhouette.silhouettes(rows, means.labels))
    """
    compiled, interpreted = (
        subprocess.check_output(
            [sys.executable, "-W", "ignore", "-c", script], env=os.environ | {"NUMBA_DISABLE_JIT": off}
        )
        for off in "01"
    )
    np.testing.assert_allclose(
        np.array(compiled.split(), float), np.array(interpreted.split(), float), atol=1e-3
    )
