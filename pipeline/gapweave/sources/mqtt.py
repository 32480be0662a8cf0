"""An MQTT subscription as a source of records."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import pyarrow as pa
from paho.mqtt.client import topic_matches_sub

from gapweave.config import Config
from gapweave.config.sources import SourceConfig
from gapweave.sources.broker import Mailbox, Message
from gapweave.sources.catalog import Catalog
from gapweave.sources.pushed import Decoder
from gapweave.sources.records import Records


class Subscription:
    """Poll, commit, acknowledge: until then the broker keeps each message, and sends it again."""

    def __init__(
        self,
        config: Config,
        source: SourceConfig,
        catalog: Catalog,
        clock: Callable[[], float],
        *,
        password: str | None = None,
        store_id: str = "",
    ) -> None:
        mqtt = source.mqtt
        assert mqtt
        self._levels = mqtt.named_levels
        self._decoder = Decoder(config, _reading_the_topic(source, self._levels), catalog)
        # A session outlives the config, so it may still hold subscriptions to earlier topics.
        self._is_ours = lru_cache(200_000)(lambda topic: topic_matches_sub(mqtt.filter, topic))
        # 23 letters and digits are what every broker must accept.
        mark = hashlib.sha256(f"{store_id or config.store_location}/{source.name}".encode()).hexdigest()
        self._mailbox = Mailbox(
            mqtt, config.folder, password, mqtt.client_id or f"gapweave{mark[:15]}", clock
        )
        self.start, self.close, self.drained = self._mailbox.open, self._mailbox.close, self._mailbox.drained
        self.acknowledge, self.give_back = self._mailbox.acknowledge, self._mailbox.give_back

    def poll(self, limit: int) -> list[Records]:
        """The records of up to `limit` waiting messages. It never blocks."""
        if not (taken := self._mailbox.take(limit)):
            return []
        try:
            # Even an empty batch is given, so that the caller goes on to acknowledge.
            return [self._decode([message for message in taken if self._is_ours(message.topic)])]
        except BaseException:
            self.give_back()
            raise

    def _decode(self, messages: list[Message]) -> Records:
        topics = [message.topic.split("/") for message in messages] if self._levels else []
        records = self._decoder.messages(
            [message.payload for message in messages],
            [message.arrival for message in messages],
            {name: [levels[place] for levels in topics] for name, place in self._levels.items()},
        )
        if not len(rejects := records.rejects):
            return records
        # A message has no line to look up, so its topic says where it came from.
        lines = records.line[rejects["row"].to_numpy()].tolist()
        texts = zip(lines, rejects["text"].to_pylist(), strict=True)
        placed = pa.array([f"{messages[line - 1].topic} {text}" for line, text in texts], pa.string())
        return replace(
            records, rejects=rejects.set_column(rejects.schema.get_field_index("text"), "text", placed)
        )


def _reading_the_topic(source: SourceConfig, levels: dict[str, int]) -> SourceConfig:
    """The source with the keys that `{entity}` and `{field}` stand for."""
    implied: dict[str, str] = {}
    if "entity" in levels and not (source.entity or source.entity_name):
        implied |= {"entity": "entity"}
    if "field" in levels and not source.metric:
        implied |= {"metric": "field", "value": "value"}
    return source.model_copy(update=implied)
