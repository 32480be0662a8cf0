"""However a run is broken, the next one ends where an unbroken run would."""

import errno
import multiprocessing
import random
import resource
import shutil
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

import pytest

import gapweave as gw
from gapweave.errors import GapweaveError
from gapweave.store import Store
from services.fleets import (
    Feed,
    assert_same_store,
    both_passes,
    contents,
    observed_cells,
    simulated,
    twin,
)
from services.processes import eventually, running
from services.victim import commit_often, do, do_and_tell, watch_commits

FLEET = {"entities": 3, "windows": 240}
JOBS = ("ingest", "recluster", "maintain")


@pytest.fixture(scope="module")
def halfway(tmp_path_factory):
    """A store that has taken half of its files, the rest now written, and what each job should leave."""
    folder = tmp_path_factory.mktemp("halfway")
    config = simulated(folder / "fleet", **FLEET)
    feed = Feed(config, 2)
    feed.grow()
    both_passes(config)
    feed.grow()
    unbroken, expected = twin(config, folder / "unbroken"), {}
    for job in JOBS:
        do(job, unbroken)
        expected[job] = contents(unbroken.parent / "store")
    live = expected["ingest"]["live"]
    assert live["cluster"].null_count < len(live) and len(expected["ingest"]["rejects"])
    return config, expected


def finish(config, expected, job="ingest"):
    do(job, config)
    assert_same_store(config.parent / "store", expected[job])


def test_a_kill_at_each_step_of_a_commit(halfway, tmp_path, monkeypatch):
    """A copy of the store, taken between two steps, is what a kill there would leave."""
    config, left = twin(halfway[0], tmp_path / "fleet"), []
    with monkeypatch.context() as patch:
        watch_commits(
            patch.setattr, lambda step: left.append((job, step, twin(config, tmp_path / str(len(left)))))
        )
        for job in JOBS:
            do(job, config)
    assert {f"committed {table}" for table in ("readings", "live", "settled")} <= {
        step for _, step, _ in left
    }
    for job, step, copy in left:
        print(job, step)
        finish(copy, halfway[1], job)


def test_a_kill_at_each_step_of_making_a_store(tmp_path, monkeypatch):
    config, left = simulated(tmp_path / "fleet", entities=2, windows=20), []
    with monkeypatch.context() as patch:
        watch_commits(patch.setattr, lambda step: left.append(twin(config, tmp_path / str(len(left)))))
        do("ingest", config)
    for copy in left:
        do("ingest", copy)
        assert_same_store(copy.parent / "store", contents(config.parent / "store"))


@pytest.mark.parametrize("job", ["ingest", pytest.param("recluster", marks=pytest.mark.slow)])
def test_an_error_at_each_step_of_a_commit(halfway, tmp_path, monkeypatch, job):
    """Unlike a kill, this lets the code tidy up on its way out."""
    start = twin(halfway[0], tmp_path / "start")
    if job == "recluster":
        do("ingest", start)
    for faulty in count():
        config, steps = twin(start, tmp_path / str(faulty)), count()

        def fail(step, faulty=faulty, steps=steps):
            if next(steps) == faulty:
                raise OSError(errno.EIO, step)

        with monkeypatch.context() as patch:
            watch_commits(patch.setattr, fail)
            try:
                do(job, config)
                break
            except (OSError, GapweaveError) as error:
                print(error)
        finish(config, halfway[1], job)
    assert faulty == next(steps) > 3


@contextmanager
def small_disk(folder):
    """Gives a function that leaves so many bytes free under `folder`, or plenty."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]
    if shutil.which("mount") and subprocess.run(mount, capture_output=True).returncode == 0:

        def leave(free):
            (folder / "ballast").write_bytes(b"")
            if free is not None:
                (folder / "ballast").write_bytes(bytes(max(0, shutil.disk_usage(folder).free - free)))

        try:
            yield leave
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)
    else:  # without the right to mount, a limit on file size also fails a write part of the way through
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        try:
            yield lambda free: resource.setrlimit(
                resource.RLIMIT_FSIZE, usual if free is None else (free, usual[1])
            )
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def test_a_disk_that_fills_up(halfway, tmp_path):
    failures = []
    with small_disk(tmp_path / "disk") as leave:
        config = twin(halfway[0], tmp_path / "disk" / "fleet")
        for job in JOBS:
            for free in (0, *(4_096 << doublings for doublings in range(12))):
                leave(free)
                try:
                    do(job, config)
                    break
                except (OSError, GapweaveError):  # which the commands print as one line
                    failures.append(job)
                finally:
                    leave(None)
                assert len(gw.read(config.parent / "store"))
        assert failures.count("ingest") > 1 and failures.count("recluster") > 1
        assert_same_store(config.parent / "store", halfway[1]["recluster"])


@pytest.mark.parametrize("kind", ["live", "clock"])
@pytest.mark.parametrize("damage", ["cut short", "one byte changed", "deleted"])
def test_a_damaged_snapshot_is_rebuilt_from_the_readings(halfway, tmp_path, kind, damage):
    config = twin(halfway[0], tmp_path / "fleet")
    snapshots = list((config.parent / "store" / "state").glob(f"{kind}-*"))
    assert snapshots
    for path in snapshots:
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 0xFF
        path.write_bytes(content[:100] if damage == "cut short" else content)
        if damage == "deleted":
            path.unlink()
    finish(config, halfway[1])


def kill_at_random(context, job, config, chance):
    """SIGKILL a few milliseconds after some step of a commit, or after the start. False if it ended first."""
    ours, theirs = context.Pipe(duplex=False)
    victim = context.Process(target=do_and_tell, args=(job, config, theirs))
    victim.start()
    theirs.close()
    with suppress(EOFError):
        for _ in range(chance.randint(1, 16 if job == "ingest" else 5)):
            ours.recv()
        time.sleep(10 ** chance.uniform(-4, -1))
        victim.kill()
    victim.join()
    assert victim.exitcode in (0, -signal.SIGKILL)
    return victim.exitcode != 0


def survive_kills(folder, monkeypatch, wanted):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["gapweave.pipeline"])
    commit_often(monkeypatch.setattr)
    chance, kills = random.Random(0), 0
    for seed in count():
        broken, unbroken = (simulated(folder / f"{name}{seed}", seed=seed, **FLEET) for name in ("a", "b"))
        feeds = Feed(broken, 2), Feed(unbroken, 2)
        for _ in range(2):
            for feed in feeds:
                feed.grow()
            for job in JOBS:
                for _ in range(1 if wanted < 10 or job == "maintain" else 4):
                    kills += kills < wanted and kill_at_random(context, job, broken, chance)
                do(job, broken)
                do(job, unbroken)
        assert_same_store(broken.parent / "store", contents(unbroken.parent / "store"))
        if kills >= wanted:
            return


def test_a_few_kills(tmp_path, monkeypatch):
    survive_kills(tmp_path, monkeypatch, 3)


@pytest.mark.slow
def test_200_kills(tmp_path, monkeypatch):
    survive_kills(tmp_path, monkeypatch, 200)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_follow_keeps_out_a_second_ingest_and_stops_cleanly(halfway, tmp_path, cli, number):
    config, expected = twin(halfway[0], tmp_path / "fleet"), halfway[1]
    store, output = (
        config.parent / "store",
        {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True},
    )
    before = Store(store).ledger()
    with running("ingest", config, "--follow", **output) as follower:
        eventually(lambda: Store(store).ledger() != before)
        second = cli("ingest", config)
        follower.send_signal(number)
        said = follower.communicate()[0]
    assert second.returncode == 2 and "Another ingest is already running" in second.stderr
    assert follower.returncode == 0 and "Traceback" not in said
    assert f"Read {Store(store).ledger()['read'] - before['read']:,} records" in said
    finish(config, expected)


def test_ingest_recluster_and_a_reader_do_not_wait_for_each_other(halfway, tmp_path, monkeypatch):
    """Each pass is held still in the middle of its commit, while the other runs and a reader looks."""
    config = simulated(tmp_path / "fleet", **FLEET)
    store, feed, inside, steps = config.parent / "store", Feed(config, 12), threading.Lock(), []
    feed.grow()
    both_passes(config)

    def meanwhile(step):
        if step.startswith(("committed", "wrote a file in settled")) and inside.acquire(blocking=False):
            steps.append(step)
            if job == "recluster":
                feed.grow()
            do("recluster" if job == "ingest" else "ingest", config)
            rows = gw.read(store, fields=[]).select(["entity", "time"])
            assert len(rows) == len(rows.group_by(rows.column_names).aggregate([])) > 0
            inside.release()

    for job in ("recluster", "ingest"):
        feed.grow()
        if job == "recluster":
            do("ingest", config)
        with monkeypatch.context() as patch:
            watch_commits(patch.setattr, meanwhile)
            do(job, config)
    assert {"committed settled", "committed live"} <= set(steps)
    for _ in range(12):
        feed.grow()
    both_passes(config)
    # Fills and labels depend on when the models were handed over, and lateness on how the files grew.
    assert Store(store).ledger() | {"late": 0} == halfway[1]["recluster"]["ledger"] | {"late": 0}
    assert observed_cells(gw.read(store)) == observed_cells(halfway[1]["recluster"]["fused"])
