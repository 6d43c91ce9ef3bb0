"""A bucket in memory, reached directly or over S3's protocol on loopback. It counts the requests that it serves.

A real server would take an hour to fill with 200,000 objects, and its own listing speed would hide the client's.
"""

import hashlib
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice, takewhile
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from sortedcontainers import SortedDict

from latentprep.schema.errors import Missing
from latentprep.store.backend import Backend, Entry

_MODIFIED, _PAGE = 1_700_000_000, 1000


def _etag(data: bytes) -> str:
    return _md5(data) if len(data) < 10_000 else _remembered_md5(data)


def _md5(data: bytes) -> str:
    return f'"{hashlib.md5(data).hexdigest()}"'


_remembered_md5 = lru_cache(64)(_md5)  # a million stand-in features share one content


class Bucket(ThreadingHTTPServer):
    url = "s3://bench"
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects = SortedDict()
        self.changing = threading.Lock()
        self.parts: dict[str, dict[int, bytes]] = {}  # of the uploads under way, by key
        self.requests: Counter[str] = Counter()
        self.sent = 0  # bytes
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def keys_under(self, prefix: str, after: str = "") -> Iterator[str]:
        keys = self.objects.irange(max(prefix, after), inclusive=(prefix > after, True))
        return takewhile(lambda key: key.startswith(prefix), keys)

    def open(self, location: str) -> Backend:
        return _Direct(location, self)


class _Direct(Backend):
    """For filling the bucket. Its stamps are those that the S3 backend will see."""

    def __init__(self, url: str, bucket: Bucket) -> None:
        self.server, self._bucket = bucket.endpoint, bucket
        self.url, self._objects, self._prefix = url, bucket.objects, f"{url.removeprefix(f'{Bucket.url}/')}/"

    def read(self, key: str) -> bytes:
        if self._prefix + key not in self._objects:
            raise Missing(key)
        data: bytes = self._objects[self._prefix + key]
        return data

    def write(self, key: str, data: bytes) -> None:
        with self._bucket.changing:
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
        names = list(self._bucket.keys_under(self._prefix + folder))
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

    @property
    def _query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))

    def _body(self) -> bytes:
        return self.rfile.read(int(self.headers["Content-Length"]))

    def _reply(self, kind: str, content: bytes = b"", status: int = 200) -> None:
        self.server.requests[kind] += 1
        self.server.sent += len(content)
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", _etag(self.server.objects.get(self._key, b"")))
        self.end_headers()
        with suppress(ConnectionError):  # a client that finds a file large hangs up, and asks for its parts
            self.wfile.write(content)

    def do_GET(self) -> None:
        if not self._key:
            self._reply("LIST", self._page().encode())
        elif span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start, stop = int(span[1]), int(span[2]) + 1 if span[2] else None
            self._reply("RANGE", self.server.objects.get(self._key, b"")[start:stop], 206)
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
        body = self._body()
        if "If-None-Match" in self.headers and self._key in self.server.objects:
            self._reply("PUT", b"<Error><Code>PreconditionFailed</Code></Error>", 412)
            return
        with self.server.changing:
            if part := self._query.get("partNumber"):
                self.server.parts.setdefault(self._key, {})[int(part)] = body
            else:
                self.server.objects[self._key] = body
        self._reply("PUT")

    def do_POST(self) -> None:
        body = self._body().decode()
        with self.server.changing:
            if "uploadId" in self._query:
                parts = self.server.parts.pop(self._key)
                self.server.objects[self._key] = b"".join(parts[number] for number in sorted(parts))
            for key in re.findall(r"<Key>(.*?)</Key>", body):
                self.server.objects.pop(key, None)
        self._reply("DELETE" if "delete" in self._query else "PUT", b"<Result><UploadId>1</UploadId></Result>")

    def _page(self) -> str:
        query, objects = self._query, self.server.objects
        prefix, after = query.get("prefix", ""), query.get("continuation-token", "")
        names = self._folded(prefix, after) if "delimiter" in query else self.server.keys_under(prefix, after)
        with self.server.changing:
            page = list(islice(names, _PAGE + 1))
        page, more = page[:_PAGE], len(page) > _PAGE
        items = "".join(
            f"<CommonPrefixes><Prefix>{key}</Prefix></CommonPrefixes>"
            if key.endswith("/")
            else f"<Contents><Key>{key}</Key><LastModified>2023-11-14T22:13:20.000Z</LastModified>"
            f"<ETag>{_etag(objects[key])}</ETag><Size>{len(objects[key])}</Size>"
            "<StorageClass>STANDARD</StorageClass></Contents>"
            for key in page
        )
        token = f"<NextContinuationToken>{page[-1]}</NextContinuationToken>" if more else ""
        return f"<ListBucketResult><IsTruncated>{str(more).lower()}</IsTruncated>{token}{items}</ListBucketResult>"

    def _folded(self, prefix: str, after: str) -> Iterator[str]:
        """Gives the keys and the folders that are directly under a prefix."""
        while key := next(self.server.keys_under(prefix, f"{after}\U0010ffff" if after.endswith("/") else after), None):
            name, slash, _ = key.removeprefix(prefix).partition("/")
            after = prefix + name + slash
            yield after
