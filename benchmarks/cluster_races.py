"""Each clustering race: ours and a peer on the same rows, through their public interfaces."""

import multiprocessing
import time
import warnings
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import faiss
import numpy as np
import river.cluster
import skfuzzy
import sklearn.cluster
from incdbscan import IncrementalDBSCAN
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score, silhouette_samples
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors

import gapweave as gw
from benchmarks.cluster_data import with_gaps
from gapweave.threads import thread_count

JUDGED_ROWS = 20_000


class Result(NamedTuple):
    rows: int
    ours: float  # seconds
    peer: float
    peer_name: str
    quality: float | bool  # on the same rows: our loss over the peer's, or whether the results are the same
    gappy_quality: float | None = None  # the same for our timed fit, which had a quarter of its cells missing


def timed(work, budget=0.5, most=5):
    """The best time of as many runs as fit in `budget` seconds, and the last result."""
    time.sleep(0.05)  # the other side's idle threads spin for a moment
    times = []
    while sum(times) < budget and len(times) < most:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def sum_of_squares(rows, centres):
    return cdist(rows[:JUDGED_ROWS], centres, "sqeuclidean").min(axis=1).sum()


def fuzzy_energy(rows, centres):
    return (1 / (1 / cdist(rows[:JUDGED_ROWS], centres, "sqeuclidean")).sum(axis=1)).sum()


def perplexity(rows, weights, centres, covariances):
    densities = [
        np.log(weight) + multivariate_normal.logpdf(rows[:JUDGED_ROWS], centre, covariance)
        for weight, centre, covariance in zip(weights, centres, covariances, strict=True)
    ]
    return np.exp(-logsumexp(densities, axis=0).mean() / rows.shape[1])


def eps_for(rows, min_samples, core_share):
    search = NearestNeighbors(n_neighbors=min_samples, algorithm="brute").fit(rows)
    return float(np.quantile(search.kneighbors(rows[:300])[0][:, -1], core_share)) * (1 + 1e-6)


def same_density_clusters(model, labels):
    core = model.core_sample_indices_
    same_noise = np.array_equal(model.labels_ < 0, labels < 0)
    return same_noise and adjusted_rand_score(model.labels_[core], labels[core]) == 1


def minibatch(shape, seed, size, count):
    rows = shape.rows(count, seed)

    def race(model, data):
        batches = np.split(data, len(data) // size)

        def stream():
            for batch in batches:
                assert len(model.partial_fit(batch).labels_) == size

        stream()  # both sides find their first centres here
        return timed(stream)[0], sum_of_squares(rows, model.cluster_centers_)

    ours, gappy_loss = race(gw.MiniBatchKMeans(shape.clusters, seed=seed), with_gaps(rows, seed))
    peer, peer_loss = race(sklearn.cluster.MiniBatchKMeans(shape.clusters, random_state=seed), rows)
    _, loss = race(gw.MiniBatchKMeans(shape.clusters, seed=seed), rows)
    return Result(count, ours, peer, "scikit-learn", loss / peer_loss, gappy_loss / peer_loss)


def one_by_one(shape, seed):
    rows = shape.rows(5000, seed)
    names = [f"field{index}" for index in range(shape.fields)]
    records = [dict(zip(names, row, strict=True)) for row in rows.tolist()]

    def race(model):
        def stream():
            for record in records:
                model.learn_one(record)
                model.predict_one(record)

        stream()
        seconds, _ = timed(stream)
        return seconds, sum_of_squares(
            rows, [[centre[name] for name in names] for centre in model.centers.values()]
        )

    ours, loss = race(gw.MiniBatchKMeans(shape.clusters, seed=seed))
    peer, peer_loss = race(river.cluster.KMeans(shape.clusters, halflife=0.05, sigma=rows.std(), seed=seed))
    return Result(len(rows), ours, peer, "river", loss / peer_loss)


def kmeans(shape, seed):
    rows, steps = shape.rows(1_000_000, seed), 20
    start, singles = rows[: shape.clusters].copy(), rows.astype(np.float32)
    settings = {"n_clusters": shape.clusters, "init": start, "n_init": 1, "max_iter": steps, "tol": 0}

    def with_faiss():
        model = faiss.Kmeans(shape.fields, shape.clusters, niter=steps, max_points_per_centroid=len(rows))
        model.train(singles, init_centroids=singles[: shape.clusters])
        model.assign(singles)
        return model.centroids

    ours, model = timed(lambda: gw.KMeans(**settings).fit(rows), 1)
    peers = {
        "scikit-learn": timed(lambda: sklearn.cluster.KMeans(**settings).fit(rows).cluster_centers_, 1),
        "faiss": timed(with_faiss, 1),
    }
    name = min(peers, key=lambda name: peers[name][0])
    loss = sum_of_squares(rows, model.cluster_centers_) / sum_of_squares(rows, peers[name][1])
    return Result(len(rows), ours, peers[name][0], name, loss)


def online_dbscan(shape, seed):
    """A sparse window, where incdbscan is at its best: its time grows with each row's neighbours."""
    window, step, slides, min_samples = 10_000, 500, 2, 5
    rows = shape.rows(window + step * slides, seed)
    eps = eps_for(rows[:window], min_samples, 0.2)
    model = gw.OnlineDBSCAN(eps, min_samples, window=window).fit(rows[:window])
    other = IncrementalDBSCAN(eps, min_samples).insert(rows[:window])

    def ours(start):
        return model.partial_fit(rows[start : start + step]).labels_

    def peer(start):
        other.delete(rows[start - window : start - window + step])
        return other.insert(rows[start : start + step]).get_cluster_labels(rows[start : start + step])

    def race(slide):
        starts = iter(range(window, len(rows), step))
        return timed(lambda: slide(next(starts)), np.inf, slides)[0]

    seconds = race(ours), race(peer)
    return Result(
        step, *seconds, "incdbscan", same_density_clusters(model, other.get_cluster_labels(rows[-window:]))
    )


def dbscan_package(rows, eps, min_samples):
    import dbscan

    return timed(lambda: dbscan.DBSCAN(rows, eps, min_samples))[0]


def batch_dbscan(shape, seed):
    rows, min_samples = shape.rows(100_000, seed), 10
    eps = eps_for(rows, min_samples, 0.9)
    ours, model = timed(lambda: gw.DBSCAN(eps, min_samples).fit(rows))

    def trial(algorithm):
        search = NearestNeighbors(radius=eps, algorithm=algorithm, n_jobs=thread_count()).fit(rows)
        return timed(lambda: search.radius_neighbors(rows[:1024], return_distance=False), most=1)[0]

    search = min(["brute", "kd_tree"], key=trial) if shape.fields <= 16 else "brute"
    other = sklearn.cluster.DBSCAN(eps, min_samples=min_samples, algorithm=search, n_jobs=thread_count())
    peer, labels = timed(lambda: other.fit_predict(rows))
    peers = {"scikit-learn": peer}
    if shape.fields <= 20:  # the package's limit
        # It can take many minutes, so it runs in a process that ends once it cannot be the faster peer.
        with multiprocessing.get_context("fork").Pool(1) as pool, suppress(multiprocessing.TimeoutError):
            peers["dbscan"] = pool.apply_async(dbscan_package, (rows, eps, min_samples)).get(peer + 1.5)
    name = min(peers, key=peers.get)
    return Result(len(rows), ours, peers[name], name, same_density_clusters(model, labels))


def cmeans(rows, start, steps, budget=0.5):
    """scikit-fuzzy from given centres: the seconds for each step, and its centres."""
    closeness = 1 / cdist(start, rows, "sqeuclidean")
    memberships = closeness / closeness.sum(axis=0)
    seconds, result = timed(lambda: skfuzzy.cmeans(rows.T, len(start), 2, 0, steps, init=memberships), budget)
    return seconds / result[5], result[0]


def fuzzy_losses(model, rows, peer_centres):
    """Our energy over the peer's: refitted on complete rows, and as it stands."""
    fits = clone(model).fit(rows[:100_000]), model
    return [fuzzy_energy(rows, fit.cluster_centers_) / fuzzy_energy(rows, peer_centres) for fit in fits]


def ocs(shape, seed):
    rows, steps = shape.rows(100_000, seed), 20
    gappy, start = (
        with_gaps(rows, seed),
        gw.KMeans(shape.clusters, seed=seed).fit(rows[:5000]).cluster_centers_,
    )
    model = gw.OCS(shape.clusters, init=start, max_iter=steps, tol=0)
    ours, _ = timed(lambda: model.fit(gappy))
    peer, centres = cmeans(rows, start, steps)
    return Result(len(rows), ours / steps, peer, "scikit-fuzzy", *fuzzy_losses(model, rows, centres))


def full_covariance(shape, seed):
    """Our time includes the plain fit that comes first. The peer has no shrinkage, so ours is off."""
    rows, steps, k = shape.rows(30_000, seed), 8, shape.clusters
    gappy, start = with_gaps(rows, seed), gw.KMeans(k, seed=seed).fit(rows[:5000]).cluster_centers_
    model = gw.OCS(k, covariance="full", init=start, max_iter=steps, tol=0, shrinkage=0)
    ours, _ = timed(lambda: model.fit(gappy))
    round_clusters = {"weights_init": np.full(k, 1 / k), "precisions_init": [np.eye(shape.fields)] * k}
    with warnings.catch_warnings(action="ignore"):  # that it has not converged
        peer, other = timed(
            lambda: GaussianMixture(k, means_init=start, max_iter=steps, tol=0, **round_clusters).fit(rows)
        )
    peer_loss = perplexity(rows, other.weights_, other.means_, other.covariances_)
    losses = [
        perplexity(rows, fit.weights_, fit.cluster_centers_, fit.covariances_) / peer_loss
        for fit in (clone(model).fit(rows), model)
    ]
    return Result(len(rows), ours / model.n_iter_, peer / other.n_iter_, "scikit-learn", *losses)


def cmfa(shape, seed):
    """The peer's 100 iterations take minutes, so 2 are timed. Its quality is that of 100 on a sample."""
    rows = shape.rows(1_000_000, seed)
    gappy = with_gaps(rows, seed)
    ours, model = timed(lambda: gw.CMFA(shape.clusters, seed=seed).fit(gappy))
    peer, _ = cmeans(rows, model.cluster_centers_, 2)
    centres = skfuzzy.cmeans(rows[-5000:].T, shape.clusters, 2, 0, 100, seed=seed)[0]
    return Result(len(rows), ours, 100 * peer, "scikit-fuzzy", *fuzzy_losses(model, rows, centres))


def silhouette(shape, seed):
    rows = shape.rows(20_000, seed)
    labels = gw.KMeans(shape.clusters, seed=seed).fit_predict(rows)
    ours, values = timed(lambda: gw.silhouette_samples(rows, labels))
    peer, expected = timed(lambda: silhouette_samples(rows, labels))
    return Result(len(rows), ours, peer, "scikit-learn", np.allclose(values, expected, atol=1e-6))


# Each race, and the ratio that it should reach from 8 to 32 fields.
RACES = {
    "minibatch-256": (partial(minibatch, size=256, count=256 * 256), 10),
    "minibatch-4096": (partial(minibatch, size=4096, count=64 * 4096), 4),
    "minibatch-65536": (partial(minibatch, size=65_536, count=8 * 65_536), 2),
    "learn-one": (one_by_one, 3),
    "kmeans": (kmeans, 2),
    "online-dbscan": (online_dbscan, 10),
    "dbscan": (batch_dbscan, 2),
    "ocs": (ocs, 8),
    "full-covariance": (full_covariance, 2),
    "cmfa": (cmfa, 2),
    "silhouette": (silhouette, 5),
}
