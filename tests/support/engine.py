"""Just enough of Docker's Engine API for DockerOperator, on a socket of the test's own."""

import json
import re
import struct
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from tempfile import TemporaryDirectory
from urllib.parse import parse_qsl, urlsplit

NO_GPU = 'could not select device driver "" with capabilities: [[gpu]]'


class Container:
    def __init__(self, request):
        self.id, self.request, self.process, self.output = uuid.uuid4().hex, request, None, b""
        self.ended = threading.Event()

    @property
    def variables(self):
        return dict(entry.split("=", 1) for entry in self.request["Env"])

    @property
    def mounts(self):
        return {m["Target"]: (m["Type"], m["Source"], m["ReadOnly"]) for m in self.request["HostConfig"]["Mounts"]}


class Engine(ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, folder, image):
        super().__init__(str(folder / "docker.sock"), _Handler)
        self.folder, self.image, self.url = folder, image, f"unix://{folder}/docker.sock"
        self.created, self.present = [], {}  # every container, and by id those not yet removed
        self.has_gpu_runtime = True
        self.on_output = lambda container: None

    def start(self, container):
        volumes = {point: self.folder / name for point, (kind, name, _) in container.mounts.items() if kind == "volume"}
        container.process = self.image.start(container.request["Cmd"], container.variables, volumes)
        threading.Thread(target=self._relay, args=[container], daemon=True).start()

    def _relay(self, container):
        for line in container.process.stdout:
            container.output += line
            with suppress(OSError):  # a container outlives its client
                container.attached.sendall(struct.pack(">BxxxL", 2, len(line)) + line)
            self.on_output(container)
        container.ended.set()

    def remove(self, container):
        self.present.pop(container.id, None)
        if container.process:
            container.process.kill()
            container.process.wait()
        container.ended.set()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def _reply(self, status, body=b""):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def _serve(self):
        engine, address = self.server, urlsplit(self.path)
        path, query = re.sub(r"^/v[\d.]+", "", address.path), dict(parse_qsl(address.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        match path.split("/")[1:]:
            case ["version"]:
                self._reply(200, {"ApiVersion": "1.47"})
            case ["_ping"]:
                self._reply(200, b"OK")
            case ["images", "json"]:
                self._reply(200, [{"Id": "0"}] if engine.image.name in query["filters"] else [])
            case ["images", "create"]:
                self._reply(404, {"message": f"pull access denied for {query['fromImage']}"})
            case ["containers", "json"]:
                key, value = json.loads(query["filters"])["label"][0].split("=", 1)
                found = [c for c in engine.present.values() if c.request["Labels"].get(key) == value]
                self._reply(200, [{"Id": container.id} for container in found])
            case ["containers", "create"]:
                engine.created.append(container := Container(json.loads(body)))
                engine.present[container.id] = container
                self._reply(201, {"Id": container.id})
            case ["containers", known, *action] if known in engine.present:
                self._act(engine.present[known], "".join(action) or "delete", query)
            case _:
                self._reply(404, {"message": "No such container"})

    def _act(self, container, action, query):
        match action:
            case "json":
                self._reply(200, {"Config": {"Tty": False}})
            case "attach":
                container.attached, self.close_connection = self.connection, True
                self.wfile.write(b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
                container.ended.wait()
            case "start" if container.request["HostConfig"].get("DeviceRequests") and not self.server.has_gpu_runtime:
                self._reply(500, {"message": NO_GPU})
            case "start":
                self.server.start(container)
                self._reply(204)
            case "wait":
                status = container.process.wait()
                self._reply(200, {"StatusCode": status if status >= 0 else 128 - status})
            case "stop":
                container.process.terminate()
                container.process.wait(10)
                self._reply(204)
            case "delete" if container.process and container.process.poll() is None and query["force"] != "True":
                self._reply(409, {"message": "the container is running"})
            case "delete":
                self.server.remove(container)
                self._reply(204)

    do_GET = do_POST = do_DELETE = _serve


@contextmanager
def running(image):
    # Not under pytest's folder, whose path is too long for a socket.
    with TemporaryDirectory() as folder, Engine(Path(folder), image) as engine:
        threading.Thread(target=engine.serve_forever, daemon=True).start()
        try:
            yield engine
        finally:
            engine.shutdown()
            for container in engine.created:
                engine.remove(container)
