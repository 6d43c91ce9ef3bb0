"""`latentprep`, with a line added to a file for each input that an encoder has finished.

python -m benchmarks.counted FILE COMMAND ...
"""

import hashlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

from latentprep.cli import main
from latentprep.pipeline.feeding import Feeder


def count_into(path: Path) -> None:
    feed = Feeder.feed

    def counted_feed(feeder: Feeder, encoder: Any, *arguments: Any) -> Any:
        def counted(inputs: Sequence[Any]) -> Iterator[Any]:
            for position, output in encoder(inputs):
                given = inputs[position]
                kind, content = ("text", given.encode()) if isinstance(given, str) else ("clip", given.tobytes())
                with path.open("a") as lines:
                    print(kind, hashlib.sha256(content).hexdigest(), file=lines)
                yield position, output

        return feed(feeder, counted, *arguments)

    patch.object(Feeder, "feed", counted_feed).start()


if __name__ == "__main__":
    count_into(Path(sys.argv.pop(1)))
    main()
