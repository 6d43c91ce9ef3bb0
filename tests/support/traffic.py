"""A local folder that notes what is asked of it, as a bill for S3 would."""

from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from latentprep.schema.progress import Progress
from latentprep.store.local import LocalBackend


class Traffic:
    def __init__(self, monkeypatch):
        self.requests, self.bytes_read = [], Counter()  # (method, key) pairs, and bytes by path
        for method in ("write", "create", "upload", "stat", "list", "delete"):
            monkeypatch.setattr(LocalBackend, method, self._noted(method, getattr(LocalBackend, method)))
        local_file, read_range = LocalBackend.local_file, LocalBackend.read_range

        @contextmanager
        def whole(store, key):  # `read` and `download` come through here too
            self.requests.append(("read", key))
            with local_file(store, key) as path:
                self.bytes_read[key] += Path(path).stat().st_size
                yield path

        def part(store, key, start, size):
            self.requests.append(("range", key))
            data = read_range(store, key, start, size)
            self.bytes_read[key] += len(data)
            return data

        monkeypatch.setattr(LocalBackend, "local_file", whole)
        monkeypatch.setattr(LocalBackend, "read_range", part)

    def _noted(self, method, real):
        def call(store, key="", *rest):
            self.requests.append((method, str(key)))
            return real(store, key, *rest)

        return call

    def clear(self):
        self.requests.clear()
        self.bytes_read.clear()

    def keys(self, method, start=""):
        return [key for its_method, key in self.requests if its_method == method and key.startswith(start)]

    def read_from(self, folder):
        return sum(size for key, size in self.bytes_read.items() if key.startswith(folder))


class News(Progress):
    def __init__(self):
        self.told = []

    def tell(self, news):
        self.told.append(news)
