"""The script that a user would write in place of `gapweave ingest`: orjson, dict windows, river, Parquet.

python -m benchmarks.ingest_peer RECORDS.jsonl OUT.parquet WINDOW_SECONDS
"""

import sys
from datetime import datetime

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from river import cluster, preprocessing


def main(source, out, window):
    scaler = preprocessing.StandardScaler()
    kmeans = cluster.KMeans(n_clusters=4, seed=0)
    dbstream = cluster.DBSTREAM(clustering_threshold=4.0)  # wide, so that it keeps few micro-clusters
    windows, rows, last, fields = {}, [], {}, {}

    def close(start):
        for entity, cells in windows.pop(start).items():
            row = last.setdefault(entity, {})
            row.update((name, total / count) for name, (total, count) in cells.items())
            scaler.learn_one(row)
            scaled = scaler.transform_one(row)
            label = kmeans.learn_predict_one(scaled)
            if len(scaled) == len(fields):  # DBSTREAM needs every field
                dbstream.learn_one(scaled)
            rows.append({"entity": entity, "time": start, "cluster": label, **row})

    with open(source, "rb") as lines:
        for line in lines:
            record = orjson.loads(line)
            start = int(datetime.fromisoformat(record.pop("time")).timestamp()) // window * window
            if start not in windows:
                for old in [old for old in windows if old < start - window]:
                    close(old)
                windows[start] = {}
            cells = windows[start].setdefault(record.pop("entity"), {})
            for name, value in record.items():
                if cell := cells.get(name):
                    cell[0] += value
                    cell[1] += 1
                else:
                    cells[name] = [value, 1]
                    fields[name] = None
    for start in sorted(windows):
        close(start)
    names = ["entity", "time", "cluster", *fields]
    pq.write_table(pa.table({name: [row.get(name) for row in rows] for name in names}), out)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
