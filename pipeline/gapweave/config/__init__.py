"""The config file, as pydantic models."""

from gapweave.config.load import load_config, parse_config
from gapweave.config.settings import Config

__all__ = ["Config", "load_config", "parse_config"]
