"""The real Docker engine that `make test-docker` names, and what a test's containers on it did."""

import io
import json
import os
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import docker
from docker.errors import NotFound

SOCKET = os.environ.get("LATENTPREP_TEST_SOCKET")
IMAGE = "latentprep-encoder:test"


class Engine:
    def __init__(self, monkeypatch):
        from airflow.providers.docker.operators import docker as provider

        self.url = f"unix://{SOCKET}"
        self.client = docker.DockerClient(self.url, timeout=300)
        self.cache_volume = f"latentprep-test-{uuid.uuid4().hex[:8]}"
        self.created = []  # what the engine said of each container that this process made, as soon as it existed
        self.on_output = lambda container, text: None
        self.on_create = lambda container: None
        self._images = []
        create, fetch_logs = docker.APIClient.create_container, provider.fetch_logs

        def create_and_note(api, *arguments, **options):
            made = create(api, *arguments, **options)
            self.created.append(api.inspect_container(made["Id"]))
            self.on_create(self.client.containers.get(made["Id"]))
            return made

        def watched(stream):
            for chunk in stream:
                self.on_output(self.client.containers.get(self.created[-1]["Id"]), chunk.decode())
                yield chunk

        monkeypatch.setattr(docker.APIClient, "create_container", create_and_note)
        monkeypatch.setattr(provider, "fetch_logs", lambda stream, log: fetch_logs(watched(stream), log))

    @property
    def present(self):
        """The ids of those containers that have not been removed."""
        on_the_engine = {container["Id"] for container in self.client.api.containers(all=True)}
        return [made["Id"] for made in self.created if made["Id"] in on_the_engine]

    def runner(self, **keys):
        runner = {"kind": "docker", "image": IMAGE, "gpus": 0, "cache_volume": self.cache_volume}
        return runner | keys | {"docker_url": self.url}

    def image_with(self, instruction):
        """The encoder image with one more line in its Dockerfile."""
        self._images.append(name := f"latentprep-test-{uuid.uuid4().hex[:8]}")
        self.client.images.build(fileobj=io.BytesIO(f"FROM {IMAGE}\n{instruction}".encode()), tag=name, forcerm=True)
        return name

    def run(self, arguments, image=IMAGE, **options):
        """Gives a container's exit status and output."""
        container = self.client.containers.create(image, arguments, **{"network_mode": "none"} | options)
        try:
            container.start()
            return container.wait()["StatusCode"], container.logs().decode()
        finally:
            container.remove(force=True)

    def tidy_up(self):
        for container in self.present:
            self.client.api.remove_container(container, force=True)
        for image in self._images:
            self.client.images.remove(image)
        with suppress(NotFound):
            self.client.api.remove_volume(self.cache_volume)


def variables_of(container):
    return dict(entry.split("=", 1) for entry in container["Config"]["Env"])


def mounts_of(container):
    """By target: the source or volume, and whether it can be written."""
    return {mount["Destination"]: (mount.get("Name") or mount["Source"], mount["RW"]) for mount in container["Mounts"]}


@contextmanager
def watching(monkeypatch):
    engine = Engine(monkeypatch)
    try:
        yield engine
    finally:
        engine.tidy_up()


@contextmanager
def empty_registry():
    """Yields the address of an image registry on loopback that has no image."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.dumps({"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}).encode()
            self.send_response(200 if self.path == "/v2/" else 404)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()
