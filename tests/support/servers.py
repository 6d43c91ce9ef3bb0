"""Servers on loopback, started and stopped by the tests."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from urllib.request import urlopen

ACCESS_KEY, SECRET_KEY = "test-access-key", "planted-secret-7f3a9c"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds, what, every=0.1, ignoring=OSError):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(ignoring):
            if result := condition():
                return result
        time.sleep(every)
    raise TimeoutError(f"waited {seconds} s for {what}")


@contextmanager
def process(command, environment=None, output=subprocess.DEVNULL, stop=signal.SIGKILL, **options):
    assert shutil.which(command[0]), f"{command[0]} is not on the PATH. .ci/run installs it."
    running = subprocess.Popen(command, env=os.environ | (environment or {}), stdout=output, stderr=output, **options)
    try:
        yield running
    finally:
        running.send_signal(stop)
        running.wait()


@contextmanager
def serving(command, endpoint, health, **environment):
    with process(command, environment):
        wait_for(lambda: urlopen(endpoint + health, timeout=2).status == 200, 60, command[0])
        yield endpoint


def moto():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    return serving(command, f"http://127.0.0.1:{port}", "/")


def minio(folder):
    address = f"127.0.0.1:{free_port()}"
    return serving(
        ["minio", "server", str(folder), "--address", address],
        f"http://{address}",
        "/minio/health/cluster",
        MINIO_UPDATE="off",
        MINIO_BROWSER="off",
        MINIO_ROOT_USER=ACCESS_KEY,
        MINIO_ROOT_PASSWORD=SECRET_KEY,
    )
