"""The demo's folder, which the next demo replaces only as far as it is still the demo's own."""

import hashlib
import json
import shutil
from pathlib import Path

from gapweave.errors import InputError
from gapweave.progress import Progress, no_progress
from gapweave_sim.files import CONFIG_FILE, Written, require_unused, write_files
from gapweave_sim.scenario import Scenario
from gapweave_sim.spelling import RECORDS_FOLDER, STORE_FOLDER
from gapweave_sim.truth import TRUTH_FOLDER

REPORT_FILE = "report.html"
_MANIFEST = ".gapweave-demo.json"  # the digest of each file that the simulation wrote


def _digests(folder: Path) -> dict[str, str]:
    files = [folder / CONFIG_FILE, *(folder / RECORDS_FOLDER).rglob("*"), *(folder / TRUTH_FOLDER).rglob("*")]
    return {
        file.relative_to(folder).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in files
        if file.is_file()
    }


def write_demo(scenario: Scenario, folder: Path, progress: Progress = no_progress) -> Written:
    """Simulate into a new folder, or over an earlier demo whose config and records are as it left them."""
    if (folder / _MANIFEST).is_file():
        written = json.loads((folder / _MANIFEST).read_text())
        if changed := [name for name, digest in _digests(folder).items() if written.get(name) != digest]:
            raise InputError(
                f"{folder / changed[0]} is not as the last demo left it, so nothing has been replaced. "
                "Delete the folder, or name another with --out."
            )
        for name in (STORE_FOLDER, RECORDS_FOLDER, TRUTH_FOLDER):
            if (folder / name).exists():
                shutil.rmtree(folder / name)
    else:
        require_unused(folder)
    simulation = write_files(scenario, folder, progress)
    (folder / _MANIFEST).write_text(json.dumps(_digests(folder)))
    return simulation
