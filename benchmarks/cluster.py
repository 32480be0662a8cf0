"""Race the clustering library: python -m benchmarks.cluster [RACE...] [--shapes 16x8 beijing]"""

import argparse

import faiss
from threadpoolctl import threadpool_limits

import gapweave as gw
from benchmarks.cluster_data import BEIJING, Shape, with_gaps
from benchmarks.cluster_races import RACES
from gapweave.threads import thread_count

SHAPES = ["2x3", "8x3", "16x8", "32x50", "64x20", "beijing"]
WARM_UP = Shape(2, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", metavar="RACE", help=f"of {', '.join(RACES)}; default: all")
    parser.add_argument("--shapes", nargs="+", default=SHAPES, help="FIELDSxCLUSTERS of blobs, or beijing")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.races) - set(RACES):
        parser.error(f"no race is called {', '.join(unknown)}")
    shapes = [Shape.parse(text) for text in arguments.shapes]
    if not BEIJING.is_dir():
        print("Set GAPWEAVE_DATA to race on the Beijing data too.\n")
        shapes = [shape for shape in shapes if not shape.real]

    threadpool_limits(thread_count())
    faiss.omp_set_num_threads(thread_count())
    warm_up()
    print(f"{thread_count()} threads. Quality is our loss over the peer's on the same rows; lower is better.")
    print("Where we were timed with a quarter of our cells missing, the last column gives it for that fit.\n")
    print("| Race | Data | Ours, rows/s | Peer, rows/s | Peer | Ratio | Bar | Quality | With gaps |")
    print("|---|---|--:|--:|---|--:|--:|--:|--:|")
    for name in arguments.races or RACES:
        race, bar = RACES[name]
        for shape in shapes:
            result = race(shape, arguments.seed)
            ratio, wanted = result.peer / result.ours, bar if 8 <= shape.fields <= 32 else 1
            print(
                f"| {name} | {shape} | {result.rows / result.ours:,.0f} | {result.rows / result.peer:,.0f} "
                f"| {result.peer_name} | {ratio:.1f} | {wanted}{'' if ratio >= wanted else ' MISSED'} "
                f"| {describe(result.quality)} | {describe(result.gappy_quality)} |",
                flush=True,
            )


def describe(quality):
    return (
        f"{quality:.3f}"
        if isinstance(quality, float)
        else {True: "same", False: "DIFFERENT", None: ""}[quality]
    )


def warm_up():
    """Load or compile every kernel before anything is timed."""
    rows = with_gaps(WARM_UP.rows(500, 0), 0)
    gw.silhouette_score(rows, gw.CMFA(2, covariance="full").fit_predict(rows))
    gw.DBSCAN().fit(rows)
    gw.OnlineDBSCAN(window=100).fit_predict(rows)


if __name__ == "__main__":
    main()
