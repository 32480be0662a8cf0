"""The Delta Lake store."""

from gapweave.store.store import Store

__all__ = ["Store"]
