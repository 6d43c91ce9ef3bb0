"""Ways to break a store: a process that stops at a write, and a network that misbehaves."""

import os
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from latentprep.store.local import LocalBackend

_CODES = {400: "InvalidArgument", 409: "ConditionalRequestConflict", 501: "NotImplemented", 503: "SlowDown"}
_CODES |= {507: "XMinioStorageFull"}


class Stopped(BaseException):
    """No handler of ours catches it."""


class Stopping(LocalBackend):
    """Dies at its nth change. Like a killed process, it changes nothing after that, not even to tidy up."""

    def __init__(self, root, at):
        super().__init__(Path(root))
        self.left, self.stopped_at, self._lock = at, None, threading.Lock()

    def opener(self, location):
        return self if location == self.url else LocalBackend(Path(location))

    def _change(self, key):
        with self._lock:
            self.left -= 1
            if self.left < 0:
                self.stopped_at = self.stopped_at or key
                raise Stopped(self.stopped_at)

    def write(self, key, data):
        self._change(key)
        super().write(key, data)

    def create(self, key, data):
        self._change(key)
        return super().create(key, data)

    def upload(self, key, path):
        self._change(key)
        super().upload(key, path)

    def delete(self, keys):
        for key in keys:
            self._change(key)
            super().delete([key])


@contextmanager
def small_disk(folder, size):
    """Mounts a tmpfs, which really fills up, at `folder` in a private namespace.

    Gives the path by which this process reaches it, and a function that runs a command which finds it at `folder`.
    """
    folder.mkdir()
    script = f'mount -t tmpfs -o size={size} tmpfs "$0" && echo mounted && read -r _'
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        if not holder.stdout.readline():
            pytest.skip("this system lets no user mount a tmpfs")

        def run(*command, **variables):
            inside = ["nsenter", "--target", holder.pid, "--user", "--mount", "--preserve-credentials", *command]
            return subprocess.run(list(map(str, inside)), env=os.environ | variables, capture_output=True, text=True)

        yield Path(f"/proc/{holder.pid}/root{folder}"), run


def fill(folder):
    with suppress(OSError), (folder / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "Transfer-Encoding" in self.headers:  # such a request is always refused, but only once it has been sent
            while size := int(self.rfile.readline(), 16):
                self.rfile.read(size + 2)
            self.rfile.readline()
        with self.server.lock:
            fault = self.server.choose(self.command, self.path, self.headers)
            self.server.faults += [fault] if fault else []
        if fault == "hang":
            self.rfile.read(1)  # until the client gives up
            self.close_connection = True
            return None
        if fault == "drop":
            return self._hang_up()
        if fault == "unconditional":
            del self.headers["If-None-Match"]
        if fault in _CODES:
            content = f"<Error><Code>{_CODES[fault]}</Code></Error>".encode()
            status, headers = fault, [("Content-Length", str(len(content)))]
        else:
            status, headers, content = self._forward(body)
        if fault == "lose_reply":
            return self._hang_up()
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[: len(content) // 2] if fault == "cut_body" else content)
        return self._hang_up() if fault == "cut_body" else None

    def _forward(self, body):
        upstream = HTTPConnection(self.server.upstream)
        headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
        upstream.request(self.command, self.path, body, headers)
        reply = upstream.getresponse()
        content = reply.read()
        upstream.close()
        headers = [(name, value) for name, value in reply.getheaders() if name.lower() != "transfer-encoding"]
        length = [] if reply.getheader("Content-Length") else [("Content-Length", str(len(content)))]
        return reply.status, headers + length, content

    def _hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve


@contextmanager
def faulty_proxy(upstream, choose, tls=None):
    """In front of one of the tests' own S3 servers. `choose(method, path, headers)` gives each request's fault:

    None, a status, "drop" (never forwarded), "hang" (never answered), "lose_reply" (carried out, but not answered),
    "cut_body", or "unconditional" (forwarded without its condition, which only moto accepts, since that is signed).
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.upstream, server.choose = urlsplit(upstream).netloc, choose
        server.handle_error = lambda *_: None  # such as a client that was killed
        server.faults, server.lock = [], threading.Lock()
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def picky_proxy(upstream, folder):
    """Like many a private S3 server, it has a certificate of its own and refuses boto3's newer checksums.

    Yields its address and its certificate.
    """
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    def choose(method, path, headers):
        return 400 if method == "PUT" and "x-amz-sdk-checksum-algorithm" in headers else None

    with faulty_proxy(upstream, choose, tls) as proxy:
        yield proxy.url, certificate
