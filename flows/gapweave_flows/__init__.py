"""Prefect flows, deployments and the command line."""

import os

# Prefect reports to its makers unless told not to, and reads these as it is imported or starts a server.
NO_ANALYTICS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}
for _name, _value in NO_ANALYTICS.items():
    os.environ.setdefault(_name, _value)
# A first start builds Prefect's database, which can take longer than its default of 20 s.
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "120")
