"""Neighbours within a radius among complete rows: the loops of batch and online DBSCAN.

The tiles of one tree are searched against another tree. `reach` is always the squared radius.
"""

import numpy as np

from gapweave._kernels.jit import exact_kernel, kernel
from gapweave._kernels.kd_tree import LOW, MINUS_HIGH, Tree
from gapweave._kernels.lanes import (
    EVERY_LANE,
    WIDTH,
    Lanes,
    add_square,
    at_most,
    first_lane,
    helper,
    lane_count,
    larger,
    load,
    multiply_add,
    spread,
    store,
    unsigned,
    where,
)
from gapweave.panel import Floats, Ints

_ROUNDING = 1e-12


@kernel
def _near_tiles(
    queries: Floats,
    tile: int,
    boxes: Floats,
    reach: float,
    skip_from: int,
    skip_to: int,
    found: Ints,
    count: int,
) -> int:
    """To the `count` tiles in `found`, add those within reach of a query tile. Returns the new count."""
    query, leaves = unsigned(len(queries) // 2 + tile), len(boxes) // 2
    node, span = 1, leaves
    while node:
        square = 0.0
        for field in range(boxes.shape[2]):
            above = boxes[unsigned(node), LOW, field] + queries[query, MINUS_HIGH, field]
            under = boxes[unsigned(node), MINUS_HIGH, field] + queries[query, LOW, field]
            gap = above if above > under else under
            gap = gap if gap > 0 else 0.0
            square += gap * gap
        skipped = skip_from <= node * span - leaves <= skip_to - span
        if square <= reach * (1 + _ROUNDING) and not skipped:
            if node < leaves:
                node, span = node * 2, span >> 1
                continue
            found[count] = node - leaves
            count += 1
        while node & 1:
            node, span = node >> 1, span * 2
        node += node > 0
    return count


@helper
def _near_box(tiles: Floats, tile: int, boxes: Floats, other: int, reach: Lanes) -> int:
    """The lanes of a tile that are within reach of another tile's box."""
    node, squares = len(boxes) // 2 + other, spread(0.0)
    for field in range(tiles.shape[1]):
        values = load(tiles, tile, field)
        gap = larger(0.0, larger(boxes[node, LOW, field] - values, values + boxes[node, MINUS_HIGH, field]))
        squares = multiply_add(gap, gap, squares)
    return at_most(squares, reach * (1 + _ROUNDING))


@helper
def _within(
    queries: Floats, tile: int, lane: int, tiles: Floats, other: int, reach: float
) -> tuple[int, Lanes]:
    """The lanes of tile `other` that are within reach of one query row, and the squared distances."""
    squares = spread(0.0)
    for field in range(tiles.shape[1]):
        squares = add_square(squares, load(tiles, other, field), queries[tile, field, unsigned(lane)])
    hits = at_most(squares, reach * (1 + _ROUNDING))
    if hits and hits != at_most(squares, reach * (1 - _ROUNDING)):
        # Rounded readings often lie exactly on the radius. Plain arithmetic decides on any processor.
        squares = spread(0.0)
        for field in range(tiles.shape[1]):
            step = load(tiles, other, field) - queries[tile, field, lane]
            squares = squares + step * step
        hits = at_most(squares, reach)
    return hits, squares


@helper
def _reverse(tiles: Ints, start: int, stop: int) -> None:
    for step in range((stop - start) // 2):
        tiles[start + step], tiles[stop - 1 - step] = tiles[stop - 1 - step], tiles[start + step]


@exact_kernel
def count_neighbours(
    queries: Tree,
    first: int,
    last: int,
    tree: Tree,
    reach: float,
    enough: int,
    counts: Ints,
    received: Floats,
) -> None:
    """For query tiles `first` to `last`, add neighbours in `tree` to `counts`, stopping at `enough`.

    `received` (tiles x lanes) gains the same pairs, seen from the side of `tree`. If it is empty, `queries`
    must be `tree`.
    """
    near, own_first = np.empty(len(tree.tiles) + 1, np.int64), int(len(received) == 0)
    tiles, query_tiles, order = tree.tiles, queries.tiles, queries.order
    for tile in range(first, last):
        active = EVERY_LANE >> max((tile + 1) * WIDTH - len(order), 0)
        near[0], count, turn, listed = tile, own_first, 0, False
        while active and (turn < count or not listed):
            if turn == count:
                count, listed = (
                    _near_tiles(queries.boxes, tile, tree.boxes, reach, tile, tile + own_first, near, count),
                    True,
                )
                # Tiles next to this one in k-d order are the likeliest to end a search early.
                later = turn
                while later < count and near[later] < tile:
                    later += 1
                _reverse(near, later, count)
                _reverse(near, turn, count)
                continue
            other, turn = near[turn], turn + 1
            lanes = active & _near_box(query_tiles, tile, tree.boxes, other, reach)
            while lanes:
                lane = first_lane(lanes)
                lanes &= lanes - 1
                hits, _ = _within(query_tiles, tile, lane, tiles, other, reach)
                if hits:
                    row = order[tile * WIDTH + lane]
                    counts[row] += lane_count(hits)
                    if counts[row] >= enough:
                        active &= ~(1 << lane)
                    if len(received):
                        store(load(received, other) + where(hits, 1.0, 0.0), received, other)


@exact_kernel
def lane_masks(order: Ints, chosen: Ints) -> Ints:
    """For each tile, the lanes whose row is not negative in `chosen`."""
    masks = np.empty((len(order) + WIDTH - 1) // WIDTH, np.int64)
    for tile in range(len(masks)):
        mask = 0
        for lane in range(min(WIDTH, len(order) - tile * WIDTH)):
            row = order[unsigned(tile * WIDTH + lane)]
            mask |= (row >= 0 and chosen[unsigned(row)] >= 0) << lane
        masks[tile] = mask
    return masks


@helper
def _root(parents: Ints, row: int) -> int:
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


@helper
def _join(parents: Ints, links: Ints, a: int, b: int) -> None:
    """Merge two rows' components under the lower root. The other root's place in `links` records the pair."""
    root_a, root_b = _root(parents, a), _root(parents, b)
    if root_a != root_b:
        higher = max(root_a, root_b)
        parents[higher] = min(root_a, root_b)
        links[higher, 0], links[higher, 1] = a, b


@helper
def _gather(order: Ints, tile: int, cores: Ints, joined: Ints, parents: Ints) -> int:
    """Bring up to date the lanes that share a component with a tile's first core, and return its root."""
    root = _root(parents, order[tile * WIDTH + first_lane(cores[tile])])
    lanes = cores[tile] & ~joined[tile]
    while lanes:
        lane = first_lane(lanes)
        lanes &= lanes - 1
        joined[tile] |= (_root(parents, order[tile * WIDTH + lane]) == root) << lane
    return root


@helper
def _link(
    tree: Tree,
    tile: int,
    lanes: int,
    other: int,
    reach: float,
    cores: Ints,
    joined: Ints,
    parents: Ints,
    links: Ints,
) -> None:
    """Join some cores of one tile to their core neighbours in another."""
    order, tiles = tree.order, tree.tiles
    lanes &= _near_box(tiles, tile, tree.boxes, other, reach) if lanes else 0
    leader = order[other * WIDTH + first_lane(cores[other])]
    while lanes:
        lane = first_lane(lanes)
        lanes &= lanes - 1
        row = order[tile * WIDTH + lane]
        wanted = (
            cores[other] & ~joined[other] if _root(parents, row) == _root(parents, leader) else cores[other]
        )
        hits = wanted & _within(tiles, tile, lane, tiles, other, reach)[0] if wanted else 0
        while hits:
            hit = first_lane(hits)
            hits &= ~joined[other] if joined[other] >> hit & 1 else hits - 1
            _join(parents, links, row, order[other * WIDTH + hit])
            joined[other] |= (_root(parents, row) == _root(parents, leader)) << hit


@exact_kernel
def connect(tree: Tree, reach: float, cores: Ints, todo: Ints, parents: Ints, links: Ints) -> None:
    """Join every core in `todo` to all its core neighbours, and leave each row's root in `parents`.

    `cores` and `todo` are lane masks. Pairs already in one component are skipped wholesale, which keeps dense
    clusters cheap.
    """
    near, joined = np.empty(len(cores) + 2, np.int64), np.zeros(len(cores), np.int64)
    open_from = len(cores)  # from this tile on, every core will have its own turn
    while open_from and todo[open_from - 1] == cores[open_from - 1]:
        open_from -= 1
    run, previous = 0, -1  # the cores of all tiles from `run` to `previous` are in one component
    for tile in range(len(cores)):
        if not todo[tile]:
            run, previous = (tile + 1, -1) if cores[tile] else (run, previous)
            continue
        near[0], near[1], count, turn, listed = tile, previous, 1 + (previous >= 0), 0, False
        while turn < count or not listed:
            if turn == count:
                root = _gather(tree.order, tile, cores, joined, parents)
                whole = joined[tile] == cores[tile]
                if not (
                    whole and previous >= 0 and root == _gather(tree.order, previous, cores, joined, parents)
                ):
                    run = tile
                stop = len(tree.boxes) if tile + 1 >= open_from else tile + 1
                count, listed = _near_tiles(tree.boxes, tile, tree.boxes, reach, run, stop, near, count), True
                _reverse(near, turn, count)
                run, previous = (run, tile) if whole else (tile + 1, -1)
                continue
            other, turn = near[turn], turn + 1
            if not cores[other] or (other > tile and todo[other] == cores[other]):
                continue
            lanes, reverse = todo[tile], 0
            if _gather(tree.order, tile, cores, joined, parents) == _gather(
                tree.order, other, cores, joined, parents
            ):
                strays = cores[other] & ~joined[other]
                if lane_count(strays) < lane_count(lanes & joined[tile]):
                    lanes, reverse = lanes & ~joined[tile], strays
            for side in range(2 if reverse else 1 if lanes else 0):
                source, chosen, target = (other, reverse, tile) if side else (tile, lanes, other)
                _link(tree, source, chosen, target, reach, cores, joined, parents, links)
    for row in range(len(parents)):
        parents[row] = parents[parents[row]]


@exact_kernel
def relink(old_links: Ints, expired: int, cores: Ints, parents: Ints, links: Ints) -> None:
    """Repeat the last window's joins whose two rows are still there, and not negative in `cores`."""
    for link in range(len(old_links)):
        a, b = old_links[link, 0] - expired, old_links[link, 1] - expired
        if a >= 0 and b >= 0 and cores[a] >= 0 and cores[b] >= 0:
            _join(parents, links, a, b)


@exact_kernel
def largest_parts(former: Ints, clusters: int, roots: Ints) -> Ints:
    """For each former cluster, the root that most of its rows now have (the oldest in a tie), or -1."""
    heads, following = np.full(clusters, -1), np.empty(len(former), np.int64)
    for row in range(len(former)):
        if former[row] >= 0:
            following[row], heads[former[row]] = heads[former[row]], row
    heirs, sizes = np.full(clusters, -1), np.zeros(len(roots), np.int64)
    for cluster in range(clusters):
        row, most = heads[cluster], 0
        while row >= 0:
            sizes[roots[row]] += 1
            if sizes[roots[row]] >= most:
                heirs[cluster], most = roots[row], sizes[roots[row]]
            row = following[row]
        row = heads[cluster]
        while row >= 0:
            sizes[roots[row]], row = 0, following[row]
    return heirs


@exact_kernel
def nearest_cores(
    queries: Tree,
    first: int,
    last: int,
    tree: Tree,
    reach: float,
    ids: Ints,
    cores: Ints,
    labels: Ints,
    touched: Ints,
) -> None:
    """For query tiles `first` to `last`, set `labels` to the id of the nearest core within reach.

    The lower id wins a tie. Unless it is empty, each row of `touched` takes the distinct ids of all cores
    within reach. Both come filled with -1.
    """
    near = np.empty(len(cores), np.int64)
    nearest, found = np.empty((1, WIDTH)), np.empty((1, WIDTH))
    tiles, query_tiles = tree.tiles, queries.tiles
    for tile in range(first, last):
        store(spread(reach), nearest, 0)
        for turn in range(_near_tiles(queries.boxes, tile, tree.boxes, reach, 0, 0, near, 0)):
            other = near[turn]
            if not cores[other]:
                continue
            lanes = _near_box(
                query_tiles, tile, tree.boxes, other, spread(reach) if len(touched) else load(nearest, 0)
            )
            lanes &= EVERY_LANE >> max((tile + 1) * WIDTH - len(queries.order), 0)
            while lanes:
                lane = first_lane(lanes)
                lanes &= lanes - 1
                limit = reach if len(touched) else nearest[0, lane]
                hits, squares = _within(query_tiles, tile, lane, tiles, other, limit)
                hits &= cores[other]
                if hits:
                    store(squares, found, 0)
                while hits:
                    hit = first_lane(hits)
                    hits &= hits - 1
                    if not len(touched) and found[0, hit] > nearest[0, lane] * (1 + _ROUNDING):
                        continue
                    row, cluster = queries.order[tile * WIDTH + lane], ids[tree.order[other * WIDTH + hit]]
                    square = 0.0
                    for field in range(tiles.shape[1]):
                        square += (tiles[other, field, hit] - query_tiles[tile, field, lane]) ** 2
                    if square < nearest[0, lane] or (
                        square == nearest[0, lane] and not 0 <= labels[row] <= cluster
                    ):
                        nearest[0, lane], labels[row] = square, cluster
                    for place in range(touched.shape[1]):
                        if touched[row, place] in (-1, cluster):
                            touched[row, place] = cluster
                            break
