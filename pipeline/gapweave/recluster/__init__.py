"""The settled pass: regimes by CMFA or OCS, and fills from both sides of each gap."""

from gapweave.recluster.settle import ReclusterResult, recluster

__all__ = ["ReclusterResult", "recluster"]
