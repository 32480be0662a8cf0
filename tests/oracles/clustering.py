"""Slow, obvious twins of the clustering kernels."""

import math

import numpy as np


def squared_distances(rows, points):
    """Over the cells that both have."""
    return np.nansum((rows[:, None] - points[None]) ** 2, axis=2)


def partial_distance(a, b):
    shared = [(x - y) ** 2 for x, y in zip(a, b, strict=True) if not math.isnan(x - y)]
    return math.sqrt(sum(shared) * len(a) / len(shared)) if shared else math.nan


def lloyd_step(rows, centres):
    labels, moved = squared_distances(rows, centres).argmin(axis=1), centres.copy()
    for centre, field in np.ndindex(centres.shape):
        values = [value for value in rows[labels == centre, field] if not math.isnan(value)]
        if values:
            moved[centre, field] = sum(values) / len(values)
    return moved


def minibatch_step(rows, centres, weights, memory):
    centres, weights = centres.copy(), weights.copy()
    for row, centre in zip(rows, squared_distances(rows, centres).argmin(axis=1), strict=True):
        for field in np.flatnonzero(~np.isnan(row)):
            weights[centre, field] += 1
            centres[centre, field] += (row[field] - centres[centre, field]) / weights[centre, field]
    return centres, np.minimum(weights, memory)


def memberships(rows, centres, m):
    result = []
    for squares in squared_distances(rows, centres):
        if (squares == 0).any():
            result.append((squares == 0) / (squares == 0).sum())
        else:
            with np.errstate(over="ignore"):
                result.append([1 / ((square / squares) ** (1 / (m - 1))).sum() for square in squares])
    return np.array(result)


def fuzzy_energy(completed, centres, shares, m):
    return (shares**m * squared_distances(completed, centres)).sum()


def fuzzy_fills(rows, centres, shares, m):
    return np.where(np.isnan(rows), shares**m @ centres / (shares**m).sum(axis=1)[:, None], rows)


def fuzzy_centres(completed, shares, m):
    return (shares**m).T @ completed / (shares**m).sum(axis=0)[:, None]


def ocs(rows, centres, m, steps):
    """Centres, memberships and completed rows. The first fills come from distances over observed cells."""
    completed = fuzzy_fills(rows, centres, memberships(rows, centres, m), m)
    for step in range(steps):
        shares = memberships(completed, centres, m)
        completed = fuzzy_fills(rows, centres, shares, m)
        if step < steps - 1:
            centres = fuzzy_centres(completed, shares, m)
    return centres, shares, completed


def boltzmann_mean(squares, m, temperature):
    """A row's mean memberships of three clusters in equilibrium, by integrating over the simplex."""
    grid = (np.arange(300) + 1 / 3) / 300
    states = np.array([(a, b, 1 - a - b) for a in grid for b in grid if a + b < 1])
    odds = np.exp(-(states**m @ squares) / temperature)
    return odds @ states / odds.sum()


def gaussian_expectation(rows, weights, centres, covariances):
    """Memberships, completed rows, negative log-likelihood, and each cluster's next mean and scatter."""
    densities = np.empty((len(rows), len(centres)))
    filled = np.tile(rows[:, None], (1, len(centres), 1))
    doubts = np.zeros((len(rows), *covariances.shape))
    for row, cluster in np.ndindex(densities.shape):
        gap, covariance = np.isnan(rows[row]), covariances[cluster]
        offset, seen = (rows[row] - centres[cluster])[~gap], covariance[~gap][:, ~gap]
        slopes = np.linalg.solve(seen, covariance[~gap][:, gap]).T
        filled[row, cluster, gap] = centres[cluster, gap] + slopes @ offset
        doubts[row, cluster][np.ix_(gap, gap)] = covariance[gap][:, gap] - slopes @ covariance[~gap][:, gap]
        exponent = offset @ np.linalg.solve(seen, offset) + np.linalg.slogdet(2 * np.pi * seen)[1]
        densities[row, cluster] = np.log(weights[cluster]) - exponent / 2
    likelihoods = np.logaddexp.reduce(densities, axis=1)
    shares = np.exp(densities - likelihoods[:, None])
    means = np.einsum("rk,rkf->kf", shares, filled) / shares.sum(axis=0)[:, None]
    products = np.einsum("rkf,rkg->rkfg", filled - means, filled - means) + doubts
    completed = np.einsum("rk,rkf->rf", shares, filled)
    return shares, completed, -likelihoods.sum(), means, np.einsum("rk,rkfg->kfg", shares, products)


def dbscan(rows, eps, min_samples):
    """Which rows are core, and the clusters that each row touches. A cluster's first core numbers it."""
    near = squared_distances(rows, rows) <= eps**2
    core = near.sum(axis=1) >= min_samples
    clusters = np.full(len(rows), -1)
    for first in np.flatnonzero(core):
        frontier, cluster = [first] if clusters[first] < 0 else [], clusters.max() + 1
        while frontier:
            reached = np.flatnonzero(near[frontier.pop()] & core & (clusters < 0))
            clusters[reached] = cluster
            frontier.extend(reached)
    return core, [sorted(set(clusters[neighbours & core].tolist())) for neighbours in near]


def nearest_core_labels(rows, cores, ids, eps):
    labels = []
    for squares in squared_distances(rows, cores):
        reached = [
            (square, cluster) for square, cluster in zip(squares, ids, strict=True) if square <= eps**2
        ]
        labels.append(min(reached)[1] if reached else -1)
    return labels


def silhouettes(rows, labels):
    values = []
    for index, row in enumerate(rows):
        found = {}
        for other in range(len(rows)):
            if other != index and not math.isnan(distance := partial_distance(row, rows[other])):
                found.setdefault(labels[other], []).append(distance)
        means = {label: sum(distances) / len(distances) for label, distances in found.items()}
        inside = means.pop(labels[index], None)
        outside = min(means.values(), default=None)
        undefined = inside is None or outside is None or inside == outside
        values.append(0 if undefined else (outside - inside) / max(inside, outside))
    return values


def borrowed(rows):
    """Each gap from the nearest row that has the field, preferring rows that share most fields."""
    completed = rows.copy()
    for row, field in np.argwhere(np.isnan(rows)):
        offers = []
        for donor in rows[~np.isnan(rows[:, field])]:
            if shared := (~np.isnan(donor - rows[row])).sum():
                is_poor = 2 * shared <= (~np.isnan(rows[row])).sum()
                offers.append((is_poor, partial_distance(rows[row], donor), donor[field]))
        completed[row, field] = min(offers)[2] if offers else np.nanmean(rows[:, field])
    return completed
