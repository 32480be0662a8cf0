"""Fused tables as plain Python."""

T0 = 1_714_521_600  # 2024-05-01T00:00:00Z


def record(seconds, entity="a", **cells):
    return {"time": T0 + seconds, "entity": entity, **cells}


def minutes(table):
    return [int(time.timestamp() - T0) // 60 for time in table["time"].to_pylist()]


def observed(table):
    """Each (entity, epoch second)'s observed and text cells."""
    own = {"entity", "time", "stage", "cluster", "membership", "density_cluster"}
    return {
        (row["entity"], int(row["time"].timestamp())): {
            name: value
            for name, value in row.items()
            if name not in own and "__" not in name and value is not None
            if row.get(f"{name}__state", "observed") == "observed"
        }
        for row in table.to_pylist()
    }
