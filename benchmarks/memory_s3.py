"""A bucket in memory, reached directly or over S3's protocol on loopback. It counts the requests that it serves.

A real server would take an hour to fill with 200,000 objects, and its own listing speed would hide the client's.
"""

import hashlib
import re
import threading
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from latentprep.schema.errors import Missing
from latentprep.store.backend import Backend, Entry

_MODIFIED, _PAGE = 1_700_000_000, 1000


def _etag(data: bytes) -> str:
    return f'"{hashlib.md5(data).hexdigest()}"'


class Bucket(ThreadingHTTPServer):
    url = "s3://bench"

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects: dict[str, bytes] = {}
        self.requests: Counter[str] = Counter()
        self.sent = 0  # bytes
        self.listed: list[str] = []  # the keys under the prefix that is being listed
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def open(self, location: str) -> Backend:
        return _Direct(location, self.objects, self.endpoint)


class _Direct(Backend):
    """For filling the bucket. Its stamps are those that the S3 backend will see."""

    def __init__(self, url: str, objects: dict[str, bytes], server: str) -> None:
        self.server = server
        self.url, self._objects, self._prefix = url, objects, f"{url.removeprefix(f'{Bucket.url}/')}/"

    def read(self, key: str) -> bytes:
        if self._prefix + key not in self._objects:
            raise Missing(key)
        return self._objects[self._prefix + key]

    def write(self, key: str, data: bytes) -> None:
        self._objects[self._prefix + key] = data

    def create(self, key: str, data: bytes) -> bool:
        return self._objects.setdefault(self._prefix + key, data) is data

    def download(self, key: str, path: Path) -> None:
        path.write_bytes(self.read(key))

    def upload(self, key: str, path: Path) -> None:
        self.write(key, path.read_bytes())

    def stat(self, key: str) -> Entry | None:
        if (data := self._objects.get(self._prefix + key)) is None:
            return None
        return Entry(key, len(data), _MODIFIED, f"{len(data)}:{_MODIFIED}:{_etag(data)}")

    def list(self, folder: str = "") -> Iterator[Entry]:
        names = [name for name in self._objects if name.startswith(self._prefix + folder)]
        return filter(None, (self.stat(name.removeprefix(self._prefix)) for name in names))

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._objects.pop(self._prefix + key, None)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Bucket

    def log_message(self, *_: object) -> None:
        pass

    @property
    def _key(self) -> str:
        return unquote(urlsplit(self.path).path).removeprefix("/bench").removeprefix("/")

    def _body(self) -> bytes:
        return self.rfile.read(int(self.headers["Content-Length"]))

    def _reply(self, kind: str, content: bytes = b"", status: int = 200) -> None:
        self.server.requests[kind] += 1
        self.server.sent += len(content)
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self) -> None:
        if not self._key:
            self._reply("LIST", self._page(dict(parse_qsl(urlsplit(self.path).query))).encode())
        elif span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            self._reply("RANGE", self.server.objects.get(self._key, b"")[int(span[1]) : int(span[2]) + 1], 206)
        elif self._key in self.server.objects:
            self._reply("GET", self.server.objects[self._key])
        else:
            self._reply("GET", b"<Error><Code>NoSuchKey</Code></Error>", 404)

    def do_HEAD(self) -> None:
        self.server.requests["HEAD"] += 1
        data = self.server.objects.get(self._key)
        self.send_response(404 if data is None else 200)
        self.send_header("Content-Length", str(len(data or b"")))
        self.send_header("Last-Modified", self.date_time_string(_MODIFIED))
        self.send_header("ETag", _etag(data or b""))
        self.end_headers()

    def do_PUT(self) -> None:
        self.server.objects[self._key] = self._body()
        self._reply("PUT")

    def do_POST(self) -> None:
        for key in re.findall(r"<Key>(.*?)</Key>", self._body().decode()):
            self.server.objects.pop(key, None)
        self._reply("DELETE", b"<DeleteResult/>")

    def _page(self, query: dict[str, str]) -> str:
        objects, prefix, after = self.server.objects, query.get("prefix", ""), query.get("continuation-token")
        if after is None:
            self.server.listed = sorted(key for key in objects if key.startswith(prefix))
        keys = self.server.listed
        start = bisect_right(keys, after) if after else bisect_left(keys, prefix)
        page, more = keys[start : start + _PAGE], start + _PAGE < len(keys)
        items = "".join(
            f"<Contents><Key>{key}</Key><LastModified>2023-11-14T22:13:20.000Z</LastModified>"
            f"<ETag>{_etag(objects[key])}</ETag><Size>{len(objects[key])}</Size>"
            "<StorageClass>STANDARD</StorageClass></Contents>"
            for key in page
        )
        token = f"<NextContinuationToken>{page[-1]}</NextContinuationToken>" if more else ""
        return f"<ListBucketResult><IsTruncated>{str(more).lower()}</IsTruncated>{token}{items}</ListBucketResult>"
