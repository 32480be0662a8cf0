"""100,000 messages through a real Mosquitto: the rate, and what a kill and a restart cost."""

import subprocess
import tempfile
import time
from pathlib import Path

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from gapweave.store import Store
from tests.services.mosquitto import Mosquitto
from tests.services.mqtt_trial import Trial
from tests.services.processes import GAPWEAVE

MESSAGES = 100_000


def bare_paho(port: int, count: int) -> float:
    """Seconds for a subscriber that only counts and acknowledges, which is the most that paho gives."""
    client, seen = Client(CallbackAPIVersion.VERSION2, "bare", protocol=MQTTv5), []
    client.on_message = lambda *_: seen.append(0)
    client.on_subscribe = lambda *_: count or seen.append(0)
    session = Properties(PacketTypes.CONNECT)
    session.SessionExpiryInterval, session.ReceiveMaximum = 3_600, 65_535
    began = time.perf_counter()
    client.connect("127.0.0.1", port, clean_start=False, properties=session)
    client.subscribe("plant/+", qos=1)
    while len(seen) < max(count, 1):
        client.loop()
    client.disconnect()
    return time.perf_counter() - began


def backlog(folder: Path) -> None:
    with Mosquitto(folder / "broker") as broker:
        trial = Trial(folder, broker, MESSAGES)
        bare_paho(broker.port, 0)
        trial.send(0, MESSAGES)
        bare = bare_paho(broker.port, MESSAGES)
        began = time.perf_counter()
        subprocess.run([*GAPWEAVE, "ingest", trial.config], check=True, stdout=subprocess.DEVNULL)
        ours = time.perf_counter() - began
        print(f"| A backlog, by paho alone, keeping nothing | {bare:.1f} | {MESSAGES / bare:,.0f} | | |")
        report("A backlog, by `gapweave ingest` as a whole process", trial, ours)


def disturbed(folder: Path) -> None:
    with Mosquitto(folder / "broker") as broker:
        trial = Trial(folder, broker, MESSAGES)
        began = time.perf_counter()
        trial.disturb()
        report("Published meanwhile; ingest killed, broker restarted", trial, time.perf_counter() - began)


def report(name: str, trial: Trial, seconds: float) -> None:
    once, repeats = trial.times_in_table()[1], Store(trial.store).ledger()["duplicate"]
    print(f"| {name} | {seconds:.1f} | {MESSAGES / seconds:,.0f} | {once:,} | {repeats:,} |", flush=True)


if __name__ == "__main__":
    print("| Case | Seconds | Messages/s | In the table once | Sent again, counted as duplicates |")
    print("|---|---:|---:|---:|---:|")
    for case in (backlog, disturbed):
        with tempfile.TemporaryDirectory() as scratch:
            case(Path(scratch))
