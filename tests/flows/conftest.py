import atexit
import os
import shutil
import tempfile

# Prefect reads these as it is imported. No test may touch the developer's own server or database.
for name in ("PREFECT_API_URL", "PREFECT_API_KEY", "PREFECT_PROFILE", "PREFECT_PROFILES_PATH"):
    os.environ.pop(name, None)
os.environ.update(PREFECT_HOME=tempfile.mkdtemp(prefix="prefect-"), PREFECT_SERVER_UI_ENABLED="false")
atexit.register(shutil.rmtree, os.environ["PREFECT_HOME"], ignore_errors=True)
