import pytest

import gapweave as gw
from gapweave.config import parse_config
from gapweave.config.mqtt import MqttConfig
from gapweave.errors import InputError
from gapweave.sources.broker import publish
from gapweave.sources.pushed import Decoder
from gapweave.store import Store
from services.mosquitto import PROGRAM
from services.mqtt_trial import Trial

pytestmark = pytest.mark.skipif(not PROGRAM, reason="needs Mosquitto")
NOON = 1_735_732_800


@pytest.fixture
def ingest(broker, tmp_path):
    """Publishes, ingests, and gives the ledger of that run."""

    def run(topics, *messages):
        sources = [
            {"name": f"s{n}", "mqtt": {"port": broker.port, "topic": t}} for n, t in enumerate(topics.split())
        ]
        publish(MqttConfig(port=broker.port, topic="#"), messages)
        with gw.Pipeline(
            parse_config({"window": "1m", "sources": sources}, tmp_path), clock=lambda: NOON
        ) as pipe:
            return pipe.run()[0].ledger

    return run


def observed(store, field):
    rows = gw.read(store).to_pylist()
    return {
        (r["entity"], r["time"].timestamp() - NOON): r[field]
        for r in rows
        if r[f"{field}__state"] == "observed"
    }


def test_topic_levels_give_the_entity_and_the_field(ingest, tmp_path):
    topic = "plant/{entity}/{field}"
    assert ingest(topic)["read"] == 0
    ledger = ingest(
        topic,
        ("plant/007/temp", b'{"time": %d, "value": 20.5}' % (NOON - 60)),
        ("plant/007/temp", b"21.5"),
        ("plant/007/rh", b"40"),
        ("plant/pump/temp", b"-3"),
        ("plant/pump/temp", b"\xff\xfe"),
        ("elsewhere/pump/temp", b"99"),
    )
    assert ledger == {"read": 5, "merged": 4, "duplicate": 0, "rejected": 1, "late": 0}
    assert observed(tmp_path / "store", "temp") == {("007", -60): 20.5, ("007", 0): 21.5, ("pump", 0): -3}
    assert observed(tmp_path / "store", "rh") == {("007", 0): 40}
    (reject,) = Store(tmp_path / "store").rejects().to_pylist()
    assert reject["text"].startswith("plant/pump/temp ")
    assert ingest(topic)["read"] == 0


def test_two_subscriptions_and_a_changed_topic(ingest, tmp_path):
    ingest("a/{entity} b/{entity}")
    reading = b'{"time": %d, "level": 1}' % NOON
    assert ingest("a/{entity} b/{entity}", ("a/x", reading), ("b/y", reading))["merged"] == 2
    assert ingest("c/deeper/{entity} b/{entity}", ("a/z", reading))["read"] == 0
    assert observed(tmp_path / "store", "level") == {("x", 0): 1, ("y", 0): 1}


def test_messages_outlast_a_refusal(ingest, monkeypatch):
    def refuse(*_):
        raise InputError("past a limit")

    ingest("a/{entity}")
    with monkeypatch.context() as patch, pytest.raises(InputError):
        patch.setattr(Decoder, "messages", refuse)
        ingest("a/{entity}", ("a/x", b'{"level": 1}'))
    assert ingest("a/{entity}")["merged"] == 1


@pytest.mark.parametrize("count", [10_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_each_message_is_in_the_table_once_despite_a_kill_and_a_restart(broker, tmp_path, count):
    trial = Trial(tmp_path, broker, count)
    trial.disturb()
    assert trial.times_in_table() == {1: count}
