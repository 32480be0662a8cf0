"""The config's `[cluster]` and `[recluster]`."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from gapweave.config.base import SECOND, Duration, Section


class ClusterConfig(Section):
    k: Literal["auto"] | PositiveInt = "auto"
    seed: int = 0
    names: dict[int, str] = {}  # by regime id


class ReclusterConfig(Section):
    method: Literal["cmfa", "ocs"] = "cmfa"
    completion: Literal["context", "conditional", "centres"] = "context"
    every: Annotated[Duration, Field(gt=0)] = 3_600 * SECOND
