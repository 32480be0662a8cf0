import os
from pathlib import Path

DATA = Path(os.environ.get("GAPWEAVE_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()
