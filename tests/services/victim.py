"""A pass in a process of its own, which tells of each step of its commits so that it can be killed there."""

from contextlib import contextmanager

import gapweave as gw
from gapweave import ingest, stream
from gapweave.store.folder import Folder
from gapweave.store.table import Table


def commit_often(set_attribute):
    set_attribute(ingest, "_COMMIT_BYTES", 30_000)
    set_attribute(stream, "_SPAN_CELLS", 3_000)


def watch_commits(set_attribute, reached):
    """Call `reached` with the name of each point between two changes to the store."""
    create, commit, delete = Folder.create, Table.commit, Folder.delete

    def name(folder):
        return folder.location.rpartition("/")[2]

    @contextmanager
    def creating(folder, *arguments):
        with create(folder, *arguments) as file:
            yield file
            reached(f"drafted a file in {name(folder)}")
        reached(f"wrote a file in {name(folder)}")

    def committing(table, *arguments, **options):
        commit(table, *arguments, **options)
        reached(f"committed {name(table.folder)}")

    def deleting(folder, *arguments):
        delete(folder, *arguments)
        reached(f"deleted a file in {name(folder)}")

    set_attribute(Folder, "create", creating)
    set_attribute(Table, "commit", committing)
    set_attribute(Folder, "delete", deleting)


def do(job, config):
    with gw.Pipeline.from_config(config, clock=lambda: 0.0) as pipeline:
        getattr(pipeline, job)()


def do_and_tell(job, config, pipe):
    commit_often(setattr)
    watch_commits(setattr, pipe.send)
    pipe.send("began")
    do(job, config)
