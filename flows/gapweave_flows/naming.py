"""What a config is called in Prefect."""

import hashlib
import re

from gapweave.config import Config


def deployment_name(config: Config) -> str:
    """`schedule.name`, or the config's folder with a mark that no other store's deployments have."""
    mark = hashlib.sha256(config.store_location.encode()).hexdigest()[:6]
    return config.schedule.name or re.sub(r"[^\w-]+", "-", f"{config.folder.name}-{mark}")
