"""`status` and `report` as whole processes, and the Python functions, on small and large stores.

python -m benchmarks.report [demo] [beijing] [thousand] [ten_thousand]

The last runs only when named.
"""

import sys
import tempfile
import time
from pathlib import Path

from matplotlib.figure import Figure

import gapweave as gw
from benchmarks.cluster_data import BEIJING
from benchmarks.ingest import GAPWEAVE, process
from gapweave_sim import Scenario, write_simulation


def demo(folder):
    return write_simulation(Scenario(), folder).config


def beijing(folder):
    process(GAPWEAVE, "init", *BEIJING.glob("*.csv"), "--out", folder / "gapweave.toml")
    return folder / "gapweave.toml"


def thousand(folder):
    return write_simulation(Scenario(entities=1_000, windows=400), folder).config


def ten_thousand(folder):
    return write_simulation(Scenario(entities=10_000, windows=210), folder).config


def seconds(call):
    """The second of two calls, which finds its imports done."""
    call()
    began = time.perf_counter()
    call()
    return f"{time.perf_counter() - began:.2f} s"


def drawn(plot, *arguments):
    plot(*arguments, ax=Figure().subplots()).figure.draw_without_rendering()


def measure(config):
    store, page = config.with_name("store"), config.with_name("report.html")
    keys = gw.read(store, fields=[])
    field = gw.read(store, end=0).column_names[6]
    return {
        "Rows": f"{len(keys):,}",
        "Entities": f"{len(keys['entity'].unique()):,}",
        "`gapweave status`": "{:.1f} s, {:,.0f} MB".format(*process(GAPWEAVE, "status", config)),
        "`gapweave report`": "{:.1f} s, {:,.0f} MB".format(*process(GAPWEAVE, "report", config, page)),
        "The page": f"{page.stat().st_size / 1e6:.2f} MB",
        "`sensor_health`": seconds(lambda: gw.sensor_health(store)),
        "`outliers`": seconds(lambda: gw.outliers(store)),
        "`plot_series`": seconds(lambda: drawn(gw.plot_series, store, field, keys["entity"][0].as_py())),
        "`plot_silhouette`": seconds(lambda: drawn(gw.plot_silhouette, store)),
        "`plot_dendrogram`": seconds(lambda: drawn(gw.plot_dendrogram, store)),
    }


def main(names):
    columns = {}
    for make in (demo, beijing, thousand, ten_thousand):
        if make.__name__ in names:
            with tempfile.TemporaryDirectory() as folder:
                config = make(Path(folder))
                process(GAPWEAVE, "run", config)
                if not columns:  # compiles the kernels
                    process(GAPWEAVE, "report", config, Path(folder, "report.html"))
                columns[make.__name__] = measure(config)
    print("| |", " | ".join(columns), "|\n|---" + "|---" * len(columns) + "|")
    for row in next(iter(columns.values())):
        print("|", row, "|", " | ".join(column[row] for column in columns.values()), "|")


if __name__ == "__main__":
    main(sys.argv[1:] or ["demo", "beijing", "thousand"])
