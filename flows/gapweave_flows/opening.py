"""Opening a pipeline with the parts of its config that need Prefect: secrets and Dask."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gapweave.config import Config, load_config
from gapweave.errors import ConfigError, UnreachableError
from gapweave.execution import Executor
from gapweave.pipeline import Pipeline


@contextmanager
def open_pipeline(config_path: str | Path, **options: Any) -> Iterator[Pipeline]:
    """`Pipeline.from_config`, with its options. Prefect is imported only if the config needs it."""
    config = load_config(config_path)
    with ExitStack() as stack:
        if config.dask:
            if not find_spec("prefect_dask"):
                raise ConfigError("`[dask]` needs the Dask extra: pip install 'gapweave[dask]'")
            from gapweave_flows.dask_executor import DaskExecutor

            local = options.get("executor") or Executor()
            options["executor"] = stack.enter_context(DaskExecutor(config.dask, local))
        options.setdefault("passwords", _Secrets(config))
        yield stack.enter_context(Pipeline(config, **options))


class _Secrets(Mapping[str, str]):
    """Passwords by source, fetched when asked for: a recluster needs none."""

    def __init__(self, config: Config) -> None:
        self._blocks = {
            s.name: s.mqtt.password_secret for s in config.sources if s.mqtt and s.mqtt.password_secret
        }

    def __getitem__(self, source: str) -> str:
        return load_secret(self._blocks[source])

    def __iter__(self) -> Iterator[str]:
        return iter(self._blocks)

    def __len__(self) -> int:
        return len(self._blocks)


def load_secret(name: str) -> str:
    """The text in a Prefect Secret block."""
    import httpx
    from prefect.blocks.system import Secret

    try:
        block: Any = Secret.load(name)
    except ValueError:
        # The name is not quoted, in case the password itself was written there.
        raise ConfigError("Prefect has no Secret block with the name in `mqtt.password_secret`.") from None
    except httpx.HTTPError as error:
        raise UnreachableError(f"Cannot fetch `mqtt.password_secret` from Prefect: {error}") from None
    return str(block.get())
