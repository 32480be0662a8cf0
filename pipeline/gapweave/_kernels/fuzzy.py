"""Fuzzy memberships: the steps of OCS, and CMFA's Metropolis chains."""

import numpy as np

from gapweave._kernels.jit import exact_kernel
from gapweave._kernels.lanes import (
    EVERY_LANE,
    WIDTH,
    Lanes,
    at_most,
    below,
    helper,
    larger,
    load,
    multiply_add,
    observed,
    rint,
    smaller,
    spread,
    sqrt,
    store,
    total,
    where,
)
from gapweave._kernels.tiles import TINY, distances, exp, log
from gapweave.panel import Floats, Ints

MODULUS = 2**31 - 1
_SETTLED = 1e-10  # a row is left alone once new fills lower its energy by less than this share


@exact_kernel
def find_gaps(tiles: Floats) -> Ints:
    """A mask for each tile and field."""
    gaps = np.empty(tiles.shape[:2], np.int64)
    for tile in range(len(tiles)):
        for field in range(tiles.shape[1]):
            gaps[tile, field] = EVERY_LANE & ~observed(load(tiles, tile, field))
    return gaps


@helper
def _power(base: Lanes, power: float) -> Lanes:
    if power == 1.0:
        return base
    if power == 2.0:
        return base * base
    return exp(log(base) * power)


@helper
def _weigh(squares: Floats, m: float, active: int, memberships: Floats, weights: Floats) -> Lanes:
    """Set the active rows' best memberships u and weights u^m for these distances. Returns their energy."""
    nearest = spread(np.inf)
    for centre in range(len(squares)):
        nearest = smaller(load(squares, centre), nearest)
    # Ratios to the nearest centre cannot overflow, and give a row on a centre wholly to it.
    summed = spread(0.0)
    for centre in range(len(squares)):
        ratio = smaller(nearest / load(squares, centre), 1.0)
        pull = _power(ratio, 1 / (m - 1))
        summed = summed + pull
        store(ratio, squares, centre)
        store(where(active, pull, load(memberships, centre)), memberships, centre)
    share = where(active, 1.0 / summed, 1.0)
    scale = _power(share, m - 1)
    for centre in range(len(squares)):
        membership = load(memberships, centre) * share
        store(membership, memberships, centre)
        weight = membership * scale * load(squares, centre)
        store(where(active, weight, load(weights, centre)), weights, centre)
    return nearest * scale


@helper
def _fill(tiles: Floats, gaps: Ints, tile: int, active: int, centres: Floats, weights: Floats) -> Lanes:
    """Move the active rows' gaps to the weighted mean of the centres. Returns the fall in energy."""
    weight = spread(0.0)
    for centre in range(len(centres)):
        weight = weight + load(weights, centre)
    scale = 1.0 / larger(weight, TINY)
    moved = spread(0.0)
    for field in range(tiles.shape[1]):
        if gaps[tile, field] & active:
            mean, low, high = spread(0.0), np.inf, -np.inf
            for centre in range(len(centres)):
                value = centres[centre, field]
                mean = multiply_add(load(weights, centre), value, mean)
                low, high = value if value < low else low, value if value > high else high
            before = load(tiles, tile, field)
            after = where(gaps[tile, field] & active, smaller(larger(mean * scale, low), high), before)
            store(after, tiles, tile, field)
            moved = multiply_add(after - before, after - before, moved)
    return moved * weight


@exact_kernel
def step(
    tiles: Floats, gaps: Ints, centres: Floats, m: float, rounds: int, sums: Floats, kept: Floats
) -> float:
    """Set memberships, then fills (in `tiles`), up to `rounds` times for each row. Returns the energy.

    Gaps not yet filled get one more round first, on distances over observed cells. Unless they are empty,
    `sums` (centres x fields + 1) gains the weighted offsets from the centres and, last, the weights, and
    `kept` (tiles x centres x lanes) takes the memberships. Rows with no observed cell count for nothing.
    """
    fields = tiles.shape[1]
    squares = np.empty((len(centres), WIDTH))
    memberships = np.zeros((len(centres), WIDTH))
    weights = np.zeros((len(centres), WIDTH))
    energy = 0.0
    for tile in range(len(tiles)):
        present = unfilled = 0
        for field in range(fields):
            present |= EVERY_LANE & ~gaps[tile, field]
            unfilled |= EVERY_LANE & ~observed(load(tiles, tile, field))
        active, energies = EVERY_LANE, spread(0.0)
        for turn in range(-1 if unfilled else 0, rounds):
            for centre in range(len(centres)):
                store(distances(tiles, tile, centres, centre, turn < 0), squares, centre)
            before = _weigh(squares, m, active, memberships, weights)
            fall = _fill(tiles, gaps, tile, active, centres, weights)
            energies = where(active, larger(before - fall, 0.0), energies)
            active &= present & ~at_most(fall, before * _SETTLED)
            if not active:
                break
        energy += total(where(present, energies, 0.0))
        for centre in range(len(sums)):
            weight = where(present, load(weights, centre), 0.0)
            sums[centre, fields] += total(weight)
            for field in range(fields):
                sums[centre, field] += total(weight * (load(tiles, tile, field) - centres[centre, field]))
        if len(kept):
            for centre in range(len(centres)):
                store(load(memberships, centre), kept, tile, centre)
    return energy


@helper
def _next_random(state: Lanes) -> Lanes:
    """Park and Miller's generator, with residues either side of 0. Doubles hold its products exactly."""
    product = state * 48271.0
    return multiply_add(rint(product * (1 / MODULUS)), -MODULUS, product)


@exact_kernel
def run_chains(
    spins: Floats, squares: Floats, m: float, temperature: float, partners: Ints, seeds: Floats
) -> Floats:
    """Advance each row's Metropolis chain over memberships, and return the mean of the states it visits.

    `spins` and `squares` are centres x tiles x lanes, and each row has its own seed. In each round, every
    centre is offered a trade of membership with the one that `partners` (rounds x centres) names.
    """
    means, weights = np.zeros(spins.shape), np.empty((len(spins), WIDTH))
    for tile in range(spins.shape[1]):
        for a in range(len(spins)):
            store(_power(load(spins, a, tile), m), weights, a)
        state = load(seeds, tile)
        for turn in range(len(partners)):
            for a in range(len(spins)):
                b = partners[turn, a]
                to_a, to_b = load(squares, a, tile), load(squares, b, tile)
                from_a, from_b = load(spins, a, tile), load(spins, b, tile)
                # Neither term depends on the direction of the trade, so proposals are symmetric.
                reach = smaller(2.0 * sqrt(temperature / (to_a + to_b)), from_a + from_b)
                state = _next_random(state)
                trade = reach * state * (2 / MODULUS)
                new_a, new_b = from_a + trade, from_b - trade
                weight_a, weight_b = _power(new_a, m), _power(new_b, m)
                rise = (weight_a - load(weights, a)) * to_a + (weight_b - load(weights, b)) * to_b
                state = _next_random(state)
                allowed = log(multiply_add(state, 1 / MODULUS, 0.5)) * -temperature
                accepted = at_most(where(below(smaller(new_a, new_b), 0.0), np.inf, rise), allowed)
                store(where(accepted, new_a, from_a), spins, a, tile)
                store(where(accepted, new_b, from_b), spins, b, tile)
                store(where(accepted, weight_a, load(weights, a)), weights, a)
                store(where(accepted, weight_b, load(weights, b)), weights, b)
            for a in range(len(spins)):
                store(load(means, a, tile) + load(spins, a, tile) * (1 / len(partners)), means, a, tile)
    return means
