"""The difference between two JSON objects, so that a commit need not repeat a large state."""

from collections.abc import Iterator
from typing import Any, TypeAlias

Change: TypeAlias = list[Any]  # [path, value] sets, and [path] removes


def changes(old: dict[str, Any], new: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[Change]:
    for key in old.keys() - new.keys():
        yield [[*path, key]]
    for key, value in new.items():
        if key in old and old[key] == value:
            continue
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            yield from changes(old[key], value, (*path, key))
        else:
            yield [[*path, key], value]


def patch(state: dict[str, Any], patches: list[Change]) -> None:
    for (*parents, key), *value in patches:
        holder = state
        for parent in parents:
            holder = holder[parent]
        if value:
            holder[key] = value[0]
        else:
            del holder[key]
