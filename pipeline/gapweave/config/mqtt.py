"""The config's `[sources.mqtt]`."""

import re
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from gapweave.config.base import SECOND, Duration, Section

_NAMED_LEVEL = re.compile(r"\{([^{}]+)\}")


class MqttConfig(Section):
    host: str = "localhost"
    port: Annotated[int, Field(gt=0, lt=65_536)] | None = None
    topic: str  # a filter in which `{name}` is a `+` whose level becomes a column
    tls: bool | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    username: str | None = None
    password_env: str | None = None
    password_secret: str | None = None
    client_id: str | None = None
    session_expiry: Annotated[Duration, Field(ge=SECOND, lt=2**32 * SECOND)] = 7 * 86_400 * SECOND

    @field_validator("topic")
    @classmethod
    def _check_topic(cls, topic: str) -> str:
        levels = topic.split("/")
        for number, level in enumerate(levels, 1):
            wildcard = level == "+" or (level == "#" and number == len(levels))
            if not topic or (
                re.search(r"[+#{}\0]", level) and not (wildcard or _NAMED_LEVEL.fullmatch(level))
            ):
                raise ValueError(
                    'should be a filter such as "plant/{entity}/#": `+` and `{name}` each take a whole '
                    "level, and `#` only the last"
                )
        names = _NAMED_LEVEL.findall(topic)
        if len(set(names)) < len(names):
            raise ValueError("should give each named level its own name")
        return topic

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        # Checked here, where the message does not quote the value: a URL could hold a password.
        if not self.host or re.search(r"[/@\s]", self.host) or self.host.count(":") == 1:
            raise ValueError(
                "`host` should be a bare name or address; `port` and `username` have their own keys"
            )
        if self.password_env and self.password_secret:
            raise ValueError("give `password_env` or `password_secret`, not both")
        if (self.password_env or self.password_secret) and self.username is None:
            raise ValueError("a password needs a `username`")
        if self.key_file and not self.cert_file:
            raise ValueError("`key_file` needs a `cert_file`")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise ValueError("`ca_file` and `cert_file` need TLS; remove them or `tls = false`")
        return self

    @property
    def uses_tls(self) -> bool:
        """On unless switched off or the broker is on this machine, so no password travels in the clear."""
        if self.tls is not None:
            return self.tls
        local = self.host in ("localhost", "127.0.0.1", "::1")
        return not local or self.port == 8883 or bool(self.ca_file or self.cert_file)

    @property
    def broker_port(self) -> int:
        return self.port or (8883 if self.uses_tls else 1883)

    @property
    def filter(self) -> str:
        """The topic as the broker takes it."""
        return _NAMED_LEVEL.sub("+", self.topic)

    @property
    def named_levels(self) -> dict[str, int]:
        """Where each `{name}` is among the topic's levels."""
        found = map(_NAMED_LEVEL.fullmatch, self.topic.split("/"))
        return {match[1]: place for place, match in enumerate(found) if match}
