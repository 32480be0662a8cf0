import json
from datetime import datetime, timedelta

import pytest

from gapweave.config import parse_config
from gapweave.execution import Executor
from gapweave.sources.catalog import Catalog
from gapweave.sources.files import FileSource
from gapweave.sources.pushed import Decoder

NOW = 1_714_521_600_000_000  # 2024-05-01


class Taken:
    """Batches as `rows` of (entity, time, cells) and `rejects` of (line, field, text, reason)."""

    def __init__(self, batches):
        self.batches, self.rows, self.rejects, self.notices = batches, [], [], []
        for batch in batches:
            cells = {name: values.to_pylist() for name, values in batch.cells.items()}
            rejects = batch.rejects.to_pylist()
            for row, entity in enumerate(batch.entity.to_pylist()):
                if entity is not None:
                    time = datetime(1970, 1, 1) + timedelta(microseconds=int(batch.time[row]))
                    given = {name: own[row] for name, own in cells.items() if own[row] is not None}
                    self.rows.append((entity, time.isoformat(), given))
            whole = [reject["row"] for reject in rejects if reject["field"] is None]
            assert whole == [row for row, entity in enumerate(batch.entity.to_pylist()) if entity is None]
            assert all(len(values) == len(batch) for values in batch.cells.values())
            self.rejects += [(int(batch.line[r["row"]]), r["field"], r["text"], r["reason"]) for r in rejects]
            self.notices += batch.notices

    @property
    def times(self):
        return [time for _, time, _ in self.rows]

    @property
    def cells(self):
        return [cells for _, _, cells in self.rows]

    def values(self, name):
        return [cells.get(name) for cells in self.cells]


class Feed:
    """One source, with its state kept as JSON between calls, as a store keeps it."""

    def __init__(self, folder, fields=None, **source):
        settings = {"window": "1h", "sources": [{"name": "s", **source}], "fields": fields or {}}
        self.config, self.positions, self.saved = parse_config(settings, folder), {}, None

    def read(self, final=True, stop_after=None):
        catalog, batches = Catalog(self.config, self.saved), []
        self.source = FileSource(self.config, self.config.sources[0], catalog)
        for batch in self.source.read(self.positions, final=final, executor=Executor()):
            batches.append(batch)
            changed = self.positions | json.loads(json.dumps(batch.positions))
            self.positions = {key: value for key, value in changed.items() if value is not None}
            self.saved = json.loads(json.dumps(catalog.to_json()))
            if len(batches) == stop_after:
                break
        return Taken(batches)

    def push(self, *pushes):
        return Taken([self._decode(lambda decoder, data=data: decoder.records(data, NOW)) for data in pushes])

    def messages(self, payloads, **extra):
        return Taken([self._decode(lambda decoder: decoder.messages(payloads, NOW, extra))])

    def _decode(self, call):
        catalog = Catalog(self.config, self.saved)
        records = call(Decoder(self.config, self.config.sources[0], catalog))
        self.saved = json.loads(json.dumps(catalog.to_json()))
        return records


@pytest.fixture
def feed(tmp_path):
    return lambda **settings: Feed(tmp_path, **settings)


@pytest.fixture
def read(tmp_path, feed):
    """Saves text or bytes as a file, and reads it afresh."""

    def read(content, name="data.csv", **settings):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return feed(**{"path": name, "time": "time", **settings}).read()

    return read
