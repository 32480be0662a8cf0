"""The config's sections on running unattended."""

from gapweave.config.base import Section


class ScheduleConfig(Section):
    """`[schedule]`"""


class DaskConfig(Section):
    """`[dask]`"""
