"""A config's three deployments, and handing them to a work pool."""

import asyncio
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron, Interval, Schedule
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from gapweave.config import Config, load_config
from gapweave.config.base import format_duration
from gapweave.errors import ConfigError, UnreachableError
from gapweave_flows import flows
from gapweave_flows.naming import deployment_name


def timings(config: Config) -> dict[str, int | str]:
    return {
        "ingest": config.schedule.ingest,
        "recluster": config.schedule.recluster or config.recluster.every,
        "maintenance": config.schedule.maintenance,
    }


def _schedule(job: str, timing: int | str, zone: str) -> Schedule:
    if isinstance(timing, int):
        # A fixed anchor: counted from start-up, a long interval would never elapse between restarts.
        return Interval(timedelta(microseconds=timing), anchor_date=datetime(2000, 1, 1, tzinfo=UTC))
    try:
        return Cron(timing, timezone=zone)
    except ValueError:
        raise ConfigError(
            f"schedule.{job} = {timing!r} is not a cron expression. It has five parts: minute, hour, "
            'day of the month, month and day of the week, as in "0 3 * * *".'
        ) from None


def deployments(config_path: str | Path) -> list[RunnerDeployment]:
    """Ingest, recluster and maintenance, in that order. A run reads the config afresh."""
    config = load_config(config_path)
    return [
        RunnerDeployment.from_flow(
            getattr(flows, job),
            deployment_name(config),
            schedule=_schedule(job, timing, config.schedule.timezone),
            parameters={"config": str(config.folder / Path(config_path).name)},
            # A run that falls due during another is dropped: the next one takes all that is new.
            concurrency_limit=ConcurrencyLimitConfig(
                limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
            ),
            paused=False,
            tags=["gapweave"],
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for job, timing in timings(config).items()
    ]


def describe(config: Config) -> list[str]:
    return [
        f"gapweave-{job}/{deployment_name(config)}: "
        + (f"every {format_duration(timing)}" if isinstance(timing, int) else f"at {timing}")
        for job, timing in timings(config).items()
    ]


def deploy(config_path: str | Path, work_pool: str) -> list[UUID]:
    """Register the deployments with a work pool on the configured server."""
    planned = deployments(config_path)
    if not get_current_settings().api.url:
        raise ConfigError(
            "A work pool needs a Prefect server of your own. Set PREFECT_API_URL to its address."
        )
    require_server()
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(work_pool)
        except ObjectNotFound:
            raise ConfigError(
                f"Prefect has no work pool {work_pool!r}. "
                "`prefect work-pool create --type process NAME` makes one."
            ) from None
    return [asyncio.run(deployment.aapply(work_pool_name=work_pool)) for deployment in planned]


def server_trouble() -> Exception | None:
    """Why the configured server does not answer, if it does not."""
    with get_client(sync_client=True) as client:
        return client.api_healthcheck()


def require_server() -> None:
    if trouble := server_trouble():
        raise UnreachableError(
            f"The Prefect server that PREFECT_API_URL or the Prefect profile names does not answer: {trouble}"
        )
