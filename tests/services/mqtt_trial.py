import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import gapweave as gw
from gapweave.config.mqtt import MqttConfig
from gapweave.sources.broker import publish
from gapweave.store import Store

from .processes import eventually, running

ENTITIES, START = 100, 1_735_689_600
CONFIG = """
window = "1m"
[[sources]]
name = "plant"
time = "time"
mqtt = {{ port = {port}, topic = "plant/{{entity}}" }}
[fields.tally]
aggregate = "sum"
"""


class Trial:
    """Numbered messages, each alone in its row, whose `tally` adds up to the times that it was merged."""

    def __init__(self, folder, broker, count):
        self.broker, self.count, self.store = broker, count, folder / "store"
        self.config = folder / "gapweave.toml"
        self.config.write_text(CONFIG.format(port=broker.port))
        self.ingest()  # the broker keeps messages from the first subscription on

    def ingest(self):
        with gw.Pipeline.from_config(self.config) as pipeline:
            pipeline.ingest()

    def send(self, start, end):
        def message(number):
            minute, entity = divmod(number, ENTITIES)
            body = b'{"time": %d, "tally": 1, "temp": %d.5, "rh": %d}'
            return f"plant/unit-{entity}", body % (START + 60 * minute, number % 31, number % 97)

        publish(MqttConfig(port=self.broker.port, topic="#"), map(message, range(start, end)))

    def merged(self):
        return Store(self.store).ledger()["merged"]

    def disturb(self):
        """Send them all, killing ingest and then restarting the broker while messages are on their way."""
        third = self.count // 3
        with ThreadPoolExecutor(1) as sender:
            with running("ingest", self.config, "--follow"):
                self.send(0, 100)
                eventually(self.merged)
                sending = sender.submit(self.send, 100, 2 * third)
                eventually(lambda: self.merged() > 100)
            before = self.merged()
            with running("ingest", self.config, "--follow", stdout=subprocess.DEVNULL) as ingest:
                eventually(lambda: self.merged() > before or before == 2 * third)
                sending.result()
                self.send(2 * third, 2 * third + third // 2)
                self.broker.restart()
                self.send(2 * third + third // 2, self.count)
                eventually(lambda: self.merged() >= self.count, every=0.2)
                ingest.terminate()
                assert ingest.wait() == 0

    def times_in_table(self):
        """How many messages are there once, how many twice, and so on."""
        with gw.Pipeline.from_config(self.config) as pipeline:
            pipeline.run()
        table = gw.read(self.store, fields=["tally"])
        observed = np.array(table["tally__state"].to_pylist()) == "observed"
        return Counter(table["tally"].to_numpy()[observed].tolist())
