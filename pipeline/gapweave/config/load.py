"""Reading a config, and saying what is wrong with one."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gapweave.config.settings import Config
from gapweave.errors import ConfigError


def load_config(path: str | Path) -> Config:
    path = Path(path)
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8, as TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None
    return parse_config(settings, path.parent, str(path))


def parse_config(settings: Mapping[str, Any], folder: str | Path = ".", name: str = "The config") -> Config:
    """The config that these settings describe, with paths relative to `folder`."""
    try:
        return Config.model_validate(settings).located_in(Path(folder))
    except ValidationError as error:
        faults: dict[str, list[str]] = {}
        for details in error.errors():
            subject, rule = _describe(details, settings)
            faults.setdefault(subject, []).append(rule)
        lines = [f"  {subject}: {', or '.join(rules)}" for subject, rules in faults.items()]
        raise ConfigError("\n".join([f"{name} needs fixing:", *lines])) from None


def _describe(details: ErrorDetails, settings: Mapping[str, Any]) -> tuple[str, str]:
    """The key with its value, and the rule that it breaks."""
    key, value = "", details["input"]
    section: Any = settings
    for step in details["loc"]:
        if isinstance(section, Mapping) and step in section:
            key, section = f"{key}.{step}", section[step]
        elif isinstance(section, list) and isinstance(step, int) and step < len(section):
            key, section = f"{key}[{step}]", section[step]
        # Any other step is pydantic's name for one branch of a union, or the key that is absent.
    last = str(details["loc"][-1]) if details["loc"] else ""
    if details["type"] == "missing":
        return f"{key}.{last}".lstrip("."), "is required"
    key = key.lstrip(".")
    if details["type"] == "extra_forbidden":
        # The value is left out: under a misspelt key it could be a password.
        allowed = _keys_at(details["loc"][:-1])
        hint = "".join(f"; did you mean {near}?" for near in difflib.get_close_matches(last, allowed, 1))
        return key, f"is not a setting{hint or '.'} Allowed here: {', '.join(allowed)}"
    rule = details["msg"].removeprefix("Value error, ").removeprefix("Input ")
    holds_sections = isinstance(value, Mapping) or (isinstance(value, list) and key == "sources")
    return (key if holds_sections else f"{key} = {value!r}"), rule


def _keys_at(location: tuple[int | str, ...]) -> list[str]:
    model: type[BaseModel] = Config
    named_by_user = False
    for step in location:
        if named_by_user or step not in model.model_fields:
            named_by_user = False
            continue
        annotation = model.model_fields[str(step)].annotation
        named_by_user = get_args(annotation)[:1] == (str,)
        model = _section_in(annotation) or model
    return list(model.model_fields)


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
