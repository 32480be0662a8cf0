"""Talking to an MQTT 5 broker: a mailbox that is acknowledged only when told, and a publisher."""

import logging
import os
import ssl
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from gapweave.config.base import SECOND
from gapweave.config.mqtt import MqttConfig
from gapweave.errors import ConfigError, GapweaveError, UnreachableError

PATIENCE_S = 10.0  # how long a one-off job waits for a broker that does not answer
_PROBE_EVERY_S = 0.2
_WINDOW = 65_535  # unacknowledged messages; the most that MQTT allows
_MOST_WAITING_BYTES = 128 << 20
_MESSAGE_OVERHEAD_BYTES = 300
_MOST_UNCONFIRMED = 1_000
_PASSING_REFUSALS = {0x88, 0x89, 0x97, 0x9F}  # unavailable, busy, over quota, connecting too often

_log = logging.getLogger(__name__)


class _Connection:
    """A paho client that reconnects by itself and knows why it is not connected."""

    def __init__(self, mqtt: MqttConfig, folder: Path, password: str | None, client_id: str = "") -> None:
        self._mqtt = mqtt
        self.name = f"The MQTT broker at {mqtt.host}:{mqtt.broker_port}"
        self.refusal: GapweaveError | None = None  # what trying again will not cure
        self._trouble = "no answer"
        self.client = Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=MQTTProtocolVersion.MQTTv5, manual_ack=True
        )
        self.client.reconnect_delay_set(1, 4)
        self.client.on_connect = self._on_connect
        self.client.on_connect_fail = self._on_connect_fail
        self.client.on_disconnect = self._on_disconnect
        self.on_ready: Callable[[bool], None] = lambda session_kept: None
        if mqtt.username is not None:
            self.client.username_pw_set(mqtt.username, _password(mqtt, password))
        if mqtt.uses_tls:
            self.client.tls_set_context(_tls_context(mqtt, folder))

    def open(self, properties: Properties | None = None) -> None:
        """Connect in the background. With `properties`, the broker's session is resumed."""
        self.client.connect_async(
            self._mqtt.host, self._mqtt.broker_port, clean_start=properties is None, properties=properties
        )
        self.client.loop_start()

    def close(self) -> None:
        self.client.on_disconnect = None
        self.client.disconnect()
        self.client.loop_stop()

    def check(self, last_heard: float) -> None:
        """Raise if the broker refuses us, or has been silent for too long."""
        if self.refusal:
            raise self.refusal
        if time.monotonic() - last_heard > PATIENCE_S:
            hint = (
                "it has no TLS, set `tls = false`"
                if self._mqtt.uses_tls
                else "it needs TLS, set `tls = true`"
            )
            raise UnreachableError(
                f"{self.name} cannot be reached: {self._trouble}. Check `host` and `port`. If {hint}."
            )

    def _report(self, trouble: str) -> None:
        if trouble != self._trouble:
            _log.warning("%s cannot be reached: %s. Trying again.", self.name, trouble)
        self._trouble = trouble

    def _on_connect(self, client: Client, _: Any, flags: Any, reason: ReasonCode, properties: Any) -> None:
        if not reason.is_failure:
            self.refusal, self._trouble = None, "no answer"
            self.on_ready(flags.session_present)
        elif reason.value in _PASSING_REFUSALS:
            self._report(str(reason))
        else:
            self.refusal = ConfigError(
                f"{self.name} refused the connection: {reason}. "
                "It must speak MQTT 5 and accept the `username`, password and `client_id`."
            )

    def _on_connect_fail(self, client: Client, _: Any) -> None:
        error = sys.exception()  # paho calls this while it handles the error, and does not pass it
        if isinstance(error, ssl.SSLCertVerificationError):
            self.refusal = ConfigError(
                f"{self.name} has a certificate that cannot be trusted: {error.verify_message}. "
                "Set `ca_file` to its authority's certificate, and `host` to a name that it lists."
            )
        else:
            self._report(str(error))

    def _on_disconnect(self, client: Client, _: Any, flags: Any, reason: ReasonCode, properties: Any) -> None:
        if not self.refusal:
            self._report(f"it closed the connection ({reason})")


def _password(mqtt: MqttConfig, given: str | None) -> str | None:
    # The variable's name is not quoted, in case the password itself was written there.
    if given is None and mqtt.password_env and (given := os.environ.get(mqtt.password_env)) is None:
        raise ConfigError("The environment variable that `mqtt.password_env` names is not set.")
    if given is None and mqtt.password_secret:
        raise ConfigError(
            "`mqtt.password_secret` needs Prefect. Use the `gapweave` command or "
            "`gapweave_flows.opening.open_pipeline`, or give `Pipeline` its `passwords`."
        )
    return given


def _tls_context(mqtt: MqttConfig, folder: Path) -> ssl.SSLContext:
    def located(name: str | None) -> Path | None:
        return folder / Path(name).expanduser() if name else None

    try:
        context = ssl.create_default_context(cafile=located(mqtt.ca_file))
        if certificate := located(mqtt.cert_file):
            context.load_cert_chain(certificate, located(mqtt.key_file), password="")
    except OSError as error:
        files = mqtt.model_dump(include={"ca_file", "cert_file", "key_file"}, exclude_none=True)
        named = ", ".join(f"`mqtt.{key}` = {name!r}" for key, name in files.items())
        raise ConfigError(f"Cannot load {named} as unencrypted PEM: {error.strerror}.") from None
    return context


@dataclass
class _Link:
    """One socket's counts. A message id means nothing on any other socket."""

    unacknowledged: int = 0
    most_unacknowledged: int = 1  # the broker's window is at least this wide
    probing: bool = False
    acknowledged_while_probing: int = 0


class Message(NamedTuple):
    topic: str
    payload: bytes
    arrival: int  # µs since the epoch
    link: _Link
    id: int  # 0 at QoS 0, which takes no acknowledgement


class Mailbox:
    """The messages of a lasting session. What is taken and not acknowledged, the broker sends again."""

    def __init__(
        self, mqtt: MqttConfig, folder: Path, password: str | None, client_id: str, clock: Callable[[], float]
    ) -> None:
        self._mqtt, self._clock = mqtt, clock
        self._connection = _Connection(mqtt, folder, password, client_id)
        self._connection.on_ready = self._on_ready
        self._client = self._connection.client
        self._client.on_message = self._on_message
        self._client.on_subscribe = self._on_subscribe
        self._client.on_socket_close = self._on_socket_close
        self._changed = threading.Condition()
        self._link: _Link | None = None
        self._waiting: deque[Message] = deque()
        self._waiting_bytes = 0
        self._taken: list[Message] = []
        self._backlog: int | None = None  # waiting messages that were the last of the broker's backlog
        self._last_heard = time.monotonic()
        self._last_probe = self._last_asked = -PATIENCE_S
        self._closing = False
        self._was_connected = False

    def open(self) -> None:
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval = self._mqtt.session_expiry // SECOND
        # Unless asked for more, Mosquitto stalls at 20 unacknowledged messages and then drops its overflow.
        properties.ReceiveMaximum = _WINDOW
        self._connection.open(properties)

    def take(self, limit: int) -> list[Message]:
        if self._connection.refusal:
            raise self._connection.refusal
        with self._changed:
            messages = [self._waiting.popleft() for _ in range(min(limit, len(self._waiting)))]
            self._waiting_bytes -= sum(len(message.payload) for message in messages)
            self._taken += messages
            if self._backlog:
                self._backlog = max(0, self._backlog - len(messages))
            self._changed.notify_all()
        return messages

    def give_back(self) -> None:
        """Return what was taken and not acknowledged, to be taken again."""
        with self._changed:
            taken, self._taken, self._backlog = self._taken, [], None
            self._waiting.extendleft(reversed(taken))
            self._waiting_bytes += sum(len(message.payload) for message in taken)

    def acknowledge(self) -> None:
        """Let the broker forget every message taken so far."""
        with self._changed:
            link, taken, self._taken = self._link, self._taken, []
            for message in taken:
                if message.id and link is not None and message.link is link:
                    self._client.ack(message.id, 1)
                    link.unacknowledged -= 1
                    link.acknowledged_while_probing += link.probing

    def drained(self) -> bool:
        """Whether all that the broker held at some moment since the last True has been taken."""
        now = time.monotonic()
        with self._changed:
            if now - self._last_asked > PATIENCE_S:
                self._last_heard = now
            self._last_asked = now
            if self._backlog == 0:
                self._backlog = None
                return True
            if self._backlog is None and now - self._last_probe > _PROBE_EVERY_S:
                self._probe()
        self._connection.check(self._last_heard)
        return False

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
            # A socket closed with data unread is reset, which would lose the acknowledgements on their way.
            for _ in range(2):
                self._probe()
                self._changed.wait_for(lambda: not (self._link and self._link.probing), PATIENCE_S / 2)
        self._connection.close()

    def _probe(self) -> None:
        """Subscribe, or do so again: the answer comes after all that the broker was free to send."""
        if self._link and not self._link.probing:
            self._link.probing, self._link.acknowledged_while_probing = True, 0
            # A retained message is an old one, and would be stamped with a new time if it carries none.
            options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
            self._client.subscribe(self._mqtt.filter, options=options)

    def _on_ready(self, session_kept: bool) -> None:
        with self._changed:
            self._link = _Link()
            if self._was_connected and not session_kept:
                _log.warning(
                    "%s has forgotten our session, so what was published in between is lost. "
                    "Switch on its persistence.",
                    self._connection.name,
                )
            self._was_connected = True
            self._probe()

    def _on_socket_close(self, *_: Any) -> None:
        with self._changed:
            self._link = None
            self._changed.notify_all()

    def _on_subscribe(
        self, client: Client, _: Any, id: int, reasons: list[ReasonCode], properties: Any
    ) -> None:
        if reasons[0].value != 1:
            self._connection.refusal = ConfigError(
                f"{self._connection.name} did not grant `mqtt.topic` = {self._mqtt.topic!r} "
                f"at QoS 1: {reasons[0]}."
            )
        with self._changed:
            if link := self._link:
                # A broker with room in its window holds nothing back. Waiting for silence instead
                # would never end on a busy topic.
                in_flight = link.unacknowledged + link.acknowledged_while_probing
                if in_flight < link.most_unacknowledged and self._last_asked > self._last_probe:
                    self._backlog = len(self._waiting)
                link.probing = False
            self._last_probe = self._last_heard = time.monotonic()
            self._changed.notify_all()

    def _on_message(self, client: Client, _: Any, message: MQTTMessage) -> None:
        with self._changed:
            while self._full() and not self._closing:
                self._changed.wait()
            if link := self._link:
                id = message.mid if message.qos else 0
                arrival = round(self._clock() * SECOND)
                self._waiting.append(Message(message.topic, bytes(message.payload), arrival, link, id))
                self._waiting_bytes += len(message.payload)
                link.unacknowledged += bool(id)
                link.most_unacknowledged = max(link.most_unacknowledged, link.unacknowledged)
            self._last_heard = time.monotonic()

    def _full(self) -> bool:
        return self._waiting_bytes + _MESSAGE_OVERHEAD_BYTES * len(self._waiting) > _MOST_WAITING_BYTES


def publish(
    mqtt: MqttConfig,
    messages: Iterable[tuple[str, bytes]],
    *,
    folder: Path = Path(),
    password: str | None = None,
) -> int:
    """Send each (topic, payload) at QoS 1, in order. Gives the count once the broker has them all."""
    connection = _Connection(mqtt, folder, password)
    answered = threading.Condition()
    sent = confirmed = connects = connects_seen = 0

    def on_ready(session_kept: bool) -> None:
        nonlocal connects
        with answered:
            connects += 1
            answered.notify()

    def on_publish(client: Client, _: Any, id: int, reason: ReasonCode, properties: Any) -> None:
        nonlocal confirmed
        if reason.is_failure:
            connection.refusal = ConfigError(f"{connection.name} refused a message: {reason}.")
        with answered:
            confirmed += 1
            answered.notify()

    def may_send() -> bool:
        # paho puts a new message on a fresh socket ahead of those that it still has to send again.
        nonlocal connects_seen
        if sent == confirmed:
            connects_seen = connects
        in_order = connection.client.is_connected() and connects_seen == connects > 0
        return in_order and sent - confirmed < _MOST_UNCONFIRMED

    def wait_until(ready: Callable[[], bool]) -> None:
        heard = time.monotonic()
        with answered:
            while not ready():
                before = confirmed
                answered.wait(0.1)
                if confirmed > before:
                    heard = time.monotonic()
                connection.check(heard)
        connection.check(time.monotonic())

    connection.on_ready, connection.client.on_publish = on_ready, on_publish
    connection.open()
    try:
        for topic, payload in messages:
            wait_until(may_send)
            try:
                connection.client.publish(topic, payload, qos=1)
            except ValueError as error:
                raise ConfigError(f"Cannot publish to the topic {topic!r}: {error}") from None
            sent += 1
        wait_until(lambda: sent == confirmed)
    finally:
        connection.close()
    return sent
