"""A TCP relay on loopback that can be made to drop connections, or to let them hang."""

import select
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Literal


class Relay(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.upstream, self.url = ("127.0.0.1", port), f"http://127.0.0.1:{self.server_address[1]}"
        self.state: Literal["up", "dropping", "hanging"] = "up"


class _Connection(BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        with suppress(OSError), socket.create_connection(self.server.upstream) as upstream:
            other, is_lost = {self.request: upstream, upstream: self.request}, False
            while self.server.state != "dropping":
                for end in select.select(list(other), [], [], 0.05)[0]:
                    if not (data := end.recv(1 << 16)):
                        return
                    # A connection that has lost some bytes stays silent for good.
                    if not (is_lost := is_lost or self.server.state == "hanging"):
                        other[end].sendall(data)


@contextmanager
def relay_to(port: int) -> Iterator[Relay]:
    with Relay(port) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
