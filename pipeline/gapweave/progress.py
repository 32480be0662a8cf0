"""How long work tells its caller how far it is."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, float, float], None]  # stage, done, total


def no_progress(stage: str, done: float, total: float) -> None:
    """The default: tell nobody."""
