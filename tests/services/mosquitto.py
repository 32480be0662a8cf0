import getpass
import os
import shutil
import signal
import subprocess
import time

from gapweave_flows.server import free_port

from .processes import eventually, listens

PROGRAM = shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")


class Mosquitto:
    """A broker that keeps its sessions in `folder` when it is stopped."""

    def __init__(self, folder, *settings):
        self.folder, self.port = folder, free_port()
        folder.mkdir(exist_ok=True)
        lines = [
            f"listener {self.port} 127.0.0.1",
            f"user {getpass.getuser()}",
            "allow_anonymous true",
            "persistence true",
            f"persistence_location {folder}/",
            "max_queued_messages 200000",
            "log_dest none",
            *settings,
        ]
        (folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")

    def start(self):
        self._process = subprocess.Popen([PROGRAM, "-c", self.folder / "mosquitto.conf"])
        eventually(lambda: listens(self.port), 20)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def restart(self, forget=False):
        self.stop()
        if forget:
            (self.folder / "mosquitto.db").unlink()
        self.start()

    def stall(self, seconds):
        """Connections are accepted meanwhile, by the kernel, and not answered."""
        self._process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        self._process.send_signal(signal.SIGCONT)


def password_settings(folder, user, password):
    path = folder / "passwords"
    subprocess.run(["mosquitto_passwd", "-b", "-c", path, user, password], check=True)
    return "allow_anonymous false", f"password_file {path}"


def certificate(folder, name):
    """A self-signed certificate for localhost, and its key."""
    public, key = folder / f"{name}.pem", folder / f"{name}.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=DNS:localhost"]
    subprocess.run(
        [*request.split(), *names, "-out", public, "-keyout", key], check=True, capture_output=True
    )
    return public, key
