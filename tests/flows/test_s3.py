"""The store in S3, on a local server."""

import boto3
import pyarrow as pa
import pytest
from moto.server import ThreadedMotoServer

import gapweave as gw
from gapweave.errors import StoreBusyError
from gapweave.store import Store
from services.fleets import Feed, assert_same_store, both_passes, contents, simulated, twin


@pytest.fixture(scope="module")
def bucket():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("AWS_PROFILE", raising=False)
        for name, value in settings.items():
            patch.setenv(name, value)
        boto3.client("s3", region_name="us-east-1").create_bucket(Bucket="sensors")
        yield "s3://sensors"
    server.stop()


def stored_at(location, config, folder):
    copy = twin(config, folder)
    copy.write_text(copy.read_text().replace('store = "store"', f'store = "{location}"'))
    return copy


def test_the_table_in_s3_is_the_one_on_disk(bucket, tmp_path):
    on_disk = simulated(tmp_path / "disk", entities=2, windows=100)
    in_s3 = stored_at(f"{bucket}/same", on_disk, tmp_path / "s3")
    for config in (on_disk, in_s3):
        feed = Feed(config, 2)
        for _ in range(2):
            feed.grow()
            both_passes(config)
    with gw.Pipeline.from_config(in_s3) as pipeline:
        pipeline.maintain()
    assert not (in_s3.parent / "store").exists()
    assert_same_store(f"{bucket}/same", contents(on_disk.parent / "store"))


def test_of_two_writers_with_no_lock_in_common_one_is_refused(bucket):
    """As on two machines. Each has read the log before the other commits."""
    location, schema = f"{bucket}/raced", pa.schema([("time", pa.timestamp("us", "UTC"))])
    Store(location).readings.commit(schema, [], {"by": "neither"})
    first, second = Store(location).readings, Store(location).readings
    first.commit(schema, [], {"by": "first"})
    with pytest.raises(StoreBusyError):
        second.commit(schema, [], {"by": "second"})
    assert Store(location).readings.state == {"by": "first"}


def test_a_second_ingest_on_one_machine_is_refused_at_once(bucket, tmp_path, cli):
    config = stored_at(f"{bucket}/locked", simulated(tmp_path / "disk", windows=5), tmp_path / "s3")
    with Store(f"{bucket}/locked").lock("ingest"):
        refused = cli("ingest", config)
    assert refused.returncode == 2 and "Another ingest" in refused.stderr
