"""Just enough of the Hugging Face hub's API to serve one folder as owner/model."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import constants

COMMIT = "c0ffee" + "0" * 34
TOKEN = "hf_planted_token_5e1d"


@contextmanager
def serve(folder, private=False):
    """Yields the endpoint and the list of files that were downloaded."""
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    downloads = []

    def describe(name):
        entry = {"type": "file", "path": name, "size": len(files[name]), "oid": hashlib.sha1(files[name]).hexdigest()}
        lfs = {"oid": hashlib.sha256(files[name]).hexdigest(), "size": len(files[name]), "pointerSize": 1}
        return entry | ({"lfs": lfs} if name.endswith(".safetensors") else {})

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            name = path.removeprefix(f"/owner/model/resolve/{COMMIT}/")
            body = {
                "/api/models/owner/model": json.dumps({"id": "owner/model", "sha": COMMIT}).encode(),
                f"/api/models/owner/model/tree/{COMMIT}": json.dumps([describe(file) for file in files]).encode(),
            }.get(path, files.get(name))
            if private and self.headers["Authorization"] != f"Bearer {TOKEN}":
                body = None
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Length", len(body or b""))
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(body or b"").hexdigest())
            self.end_headers()
            if self.command == "GET" and body is not None:
                downloads.extend([name] if name in files else [])
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", downloads
        finally:
            server.shutdown()


def use(monkeypatch, endpoint, cache):
    """Points this process, and those that it starts, at a hub."""
    monkeypatch.setenv("HF_ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
