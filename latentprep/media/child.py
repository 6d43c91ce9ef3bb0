"""The process in which files are decoded. isolation.py starts it, and is the other end of its pipes.

A request and its reply are a line of JSON each. Before the reply to a window come its frames, or its channels of
sound, as they are decoded: each is an empty line and then its bytes.
"""

import fcntl
import json
import os
import signal
import sys
from base64 import b64encode
from pathlib import Path
from typing import Any

import numpy as np

from latentprep.media.decode import Reader
from latentprep.media.measure import measure
from latentprep.media.sound import read_sound
from latentprep.media.watching import watch
from latentprep.media.windows import SoundWindow, Window
from latentprep.schema.errors import Rejected


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing which a library prints is taken for a reply
    for fatal in (signal.SIGIO, signal.SIGPIPE):
        signal.signal(fatal, signal.SIG_DFL)
    reader = None
    for request in map(json.loads, sys.stdin.buffer):
        reply: dict[str, Any] = {}
        try:
            if "lifeline" in request:
                _end_with_the_parent(request["lifeline"])
            elif "measure" in request:
                reply["measures"] = measure(Path(request["measure"]))
            elif "watch" in request:
                reply["signals"] = b64encode(watch(Path(request["watch"])).dump()).decode()
            elif "read" in request:
                reader = reader or Reader(Path(request["read"]))
                for picture in reader.read(Window(*request["window"])):
                    replies.writelines([b"\n", np.ascontiguousarray(picture).data])
            elif "listen" in request:
                for channel in read_sound(Path(request["listen"]), SoundWindow(*request["window"])):
                    replies.writelines([b"\n", channel.data])
            elif reader:
                reader.close()
                reader = None
        except Rejected as rejected:
            reply["rejected"] = rejected.args
        except (OSError, MemoryError) as error:
            reply["fault"] = str(error) or "out of memory"
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()


def _end_with_the_parent(lifeline: int) -> None:
    """The parent never writes to this pipe. When it closes, SIGIO ends us, even inside a decoder that never returns."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


if __name__ == "__main__":
    serve()
