import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from gapweave.config.mqtt import MqttConfig
from gapweave.errors import ConfigError, UnreachableError
from gapweave.sources import broker as talking
from gapweave.sources.broker import Mailbox, publish
from services.mosquitto import PROGRAM, Mosquitto, certificate, password_settings
from services.processes import eventually

pytestmark = pytest.mark.skipif(not PROGRAM, reason="needs Mosquitto")


def settings(broker, **more):
    return MqttConfig(port=broker.port, topic="plant/#", **more)


@contextmanager
def mailbox(mqtt, password=None):
    box = Mailbox(mqtt, Path(), password, "test", time.time)
    box.open()
    try:
        yield box
    finally:
        box.close()


def send(broker, numbers):
    publish(settings(broker), (("plant/a", b"%d" % number) for number in numbers))


def drain(box):
    numbers = []

    def done():
        numbers.extend(int(message.payload) for message in box.take(10**6))
        box.acknowledge()
        return box.drained()

    eventually(done, every=0.01)
    return numbers


def take(box, count):
    numbers = []
    eventually(
        lambda: (
            numbers.extend(int(m.payload) for m in box.take(count - len(numbers))) or len(numbers) == count
        )
    )
    return numbers


def test_only_what_was_not_acknowledged_comes_again(broker):
    with mailbox(settings(broker)) as box:
        assert drain(box) == []
        send(broker, range(3_000))  # far past the 20 in flight and 1,000 queued of Mosquitto's defaults
        assert take(box, 1_200) == list(range(1_200))
        box.acknowledge()
        take(box, 100)
    send(broker, range(3_000, 3_010))
    with mailbox(settings(broker)) as box:
        assert drain(box) == list(range(1_200, 3_010))
    with mailbox(settings(broker)) as box:
        assert drain(box) == []


def test_an_old_message_id_never_acknowledges_a_new_message(broker, caplog):
    with mailbox(settings(broker)) as box:
        drain(box)
        send(broker, range(5))
        take(box, 5)
        broker.restart(forget=True)  # so it numbers its messages from 1 again
        eventually(lambda: "forgotten" in caplog.text and box.drained())
        send(broker, range(5, 10))
        eventually(lambda: len(box._waiting) == 5)
        box.acknowledge()
    with mailbox(settings(broker)) as box:
        assert drain(box) == list(range(5, 10))


def test_a_backlog_wider_than_the_window_is_drained_whole(broker, monkeypatch):
    monkeypatch.setattr(talking, "_WINDOW", 10)
    with mailbox(settings(broker)) as box:
        drain(box)
    send(broker, range(65))
    with mailbox(settings(broker)) as box:
        numbers = []
        while not box.drained():
            time.sleep(0.25)  # a commit that takes longer than the pause between probes
            numbers += [int(message.payload) for message in box.take(100)]
            box.acknowledge()
    assert numbers == list(range(65))


def test_draining_ends_on_a_topic_that_is_never_quiet(broker):
    stop = threading.Event()
    numbers = (1 for _ in iter(lambda: stop.wait(0.002), True))
    sender = threading.Thread(target=send, args=(broker, numbers))
    with mailbox(settings(broker)) as box:
        sender.start()
        try:
            take(box, 10)
            assert drain(box)
        finally:
            stop.set()
            sender.join()


def test_a_full_mailbox_holds_the_broker_back(broker, monkeypatch):
    monkeypatch.setattr(talking, "_MOST_WAITING_BYTES", 3_000)
    with mailbox(settings(broker)) as box:
        drain(box)
        send(broker, range(200))
        first = eventually(lambda: box.take(200))
        assert len(first) <= 11
        assert drain(box) == list(range(len(first), 200))


def test_a_password_comes_from_the_environment(tmp_path, monkeypatch, caplog):
    with Mosquitto(tmp_path, *password_settings(tmp_path, "ann", "right-word")) as broker:
        mqtt = settings(broker, username="ann", password_env="BROKER_WORD")
        with pytest.raises(ConfigError, match="password_env"):
            publish(mqtt, [])
        monkeypatch.setenv("BROKER_WORD", "wrong-word")
        with mailbox(mqtt) as box, pytest.raises(ConfigError, match="Not authorized") as refusal:
            drain(box)
        assert "wrong-word" not in str(refusal.value) + caplog.text
        monkeypatch.setenv("BROKER_WORD", "right-word")
        with mailbox(mqtt) as box:
            drain(box)
            assert publish(mqtt, [("plant/a", b"1")]) == 1
            assert drain(box) == [1]


def test_tls_checks_the_authority_and_the_name(tmp_path):
    (server, key), (client, client_key) = certificate(tmp_path, "server"), certificate(tmp_path, "client")
    tls = f"certfile {server}", f"keyfile {key}", f"cafile {client}", "require_certificate true"
    with Mosquitto(tmp_path, *tls) as broker:
        identity = {"cert_file": str(client), "key_file": str(client_key)}
        trusting = settings(broker, ca_file=str(server), **identity)
        with mailbox(trusting) as box:
            drain(box)
            publish(trusting, [("plant/a", b"7")])
            assert drain(box) == [7]
        for doubting in (settings(broker, **identity), trusting.model_copy(update={"host": "127.0.0.1"})):
            with mailbox(doubting) as box, pytest.raises(ConfigError, match="cannot be trusted"):
                drain(box)
        with pytest.raises(ConfigError, match=r"`mqtt.ca_file` = 'absent.pem'"):
            publish(settings(broker, ca_file="absent.pem"), [])


def test_a_broker_that_is_down_is_named_and_then_found(broker, monkeypatch):
    broker.stop()
    with mailbox(settings(broker)) as box:
        with monkeypatch.context() as patch:
            patch.setattr(talking, "PATIENCE_S", 0.5)
            with pytest.raises(UnreachableError, match=f"localhost:{broker.port}"):
                drain(box)
            with pytest.raises(UnreachableError):
                send(broker, [1])
        broker.start()
        assert drain(box) == []


def test_nothing_overtakes_what_was_published_while_the_broker_was_away(broker):
    with mailbox(settings(broker)) as box:
        drain(box)

    def come_back_slowly():
        time.sleep(0.2)
        broker.start()
        broker.stall(1.5)

    def numbers():
        for number in range(100):
            if number == 5:
                broker.stop()
                returning.start()
            yield number
            time.sleep(0.02)

    returning = threading.Thread(target=come_back_slowly)
    send(broker, numbers())
    returning.join()
    with mailbox(settings(broker)) as box:
        assert list(dict.fromkeys(drain(box))) == list(range(100))


def test_a_refused_topic_stops_the_publisher(tmp_path):
    (tmp_path / "rights").write_text("topic read plant/#\n")
    with (
        Mosquitto(tmp_path, f"acl_file {tmp_path}/rights") as broker,
        pytest.raises(ConfigError, match="refused"),
    ):
        send(broker, [1])
