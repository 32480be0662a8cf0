"""The merge, slowly and obviously: dicts, sets and exact fractions."""

from collections import defaultdict
from fractions import Fraction

AGGREGATES = {
    "mean": lambda values: float(sum(map(Fraction, values)) / len(values)),
    "sum": lambda values: float(sum(map(Fraction, values))),
    "min": min,
    "max": max,
    "last": lambda values: values[-1],
}


def merge(records, window, aggregates):
    """The ledger, and each (entity, window start)'s observed cells. Times are whole seconds."""
    ledger = {"read": len(records), "merged": 0, "duplicate": 0, "rejected": 0}
    seen, kept = set(), []
    for record in records:
        cells = {name: value for name, value in record.items() if value is not None and value == value}
        if "time" not in cells:
            ledger["rejected"] += 1
        elif frozenset(cells.items()) in seen:
            ledger["duplicate"] += 1
        else:
            ledger["merged"] += 1
            seen.add(frozenset(cells.items()))
            kept.append(cells)
    readings = defaultdict(lambda: defaultdict(list))
    for cells in sorted(kept, key=lambda cells: cells["time"]):
        row = readings[cells["entity"], cells["time"] // window * window]
        for name in cells.keys() - {"time", "entity"}:
            row[name].append(cells[name])
    rows = {
        key: {name: AGGREGATES[aggregates[name]](values) for name, values in row.items()}
        for key, row in readings.items()
    }
    return ledger, rows
