"""Animated WebP, PNG and AVIF as clips. Pillow plays them, since FFmpeg cannot read an animated WebP."""

from contextlib import ExitStack
from pathlib import Path

from PIL import Image

from latentprep.media.colour import Colours
from latentprep.media.image_files import open_image, pillow_errors, turn_upright
from latentprep.media.image_tags import tagged_frame
from latentprep.media.stills import converted

# In milliseconds. Browsers show a frame whose delay is this short for the usual time instead.
_TOO_BRIEF, _USUAL = 10, 100


class Animation:
    """It is played once, and has a Player's methods. Asked in order, it decodes each frame once."""

    def __init__(self, path: Path) -> None:
        self._path, self._opened = path, ExitStack()
        with ExitStack() as on_error:
            on_error.callback(self.close)
            self._rewind()
            on_error.pop_all()

    def close(self) -> None:
        self._opened.close()

    def frame_at(self, time: float) -> Image.Image | None:
        """Gives the frame that is on screen at `time`, or None after the end."""
        if time * 1000 < self._start_ms:
            self._rewind()
        while time >= self.end:
            if self._first + self._count == getattr(self._image, "n_frames", 1):
                return None
            self._advance()
        return self._picture()

    @property
    def end(self) -> float:
        """When the current frame ends, which is the animation's end once frame_at has given None."""
        return self._end_ms / 1000

    @property
    def rate(self) -> float:
        return self._count / self.end

    @property
    def size(self) -> tuple[int, int]:
        return self._picture().size

    def _rewind(self) -> None:
        self._opened.close()
        self._image = self._opened.enter_context(open_image(self._path))
        tagged = tagged_frame(self._path, self._image)
        self._colours = Colours.of(tagged) if tagged else None
        # A PNG may begin with a picture that is only for viewers which cannot animate.
        self._first = int(bool(self._image.info.get("default_image")))
        self._count, self._end_ms = 0, 0.0
        self._advance()

    def _advance(self) -> None:
        with pillow_errors():
            self._image.seek(self._first + self._count)
            self._image.load()
        delay = self._image.info.get("duration", 0)
        self._start_ms = self._end_ms
        self._end_ms += delay if delay > _TOO_BRIEF else _USUAL
        self._count += 1
        self._shown: Image.Image | None = None

    def _picture(self) -> Image.Image:
        if self._shown is None:
            self._shown = converted(self._image, self._colours) if self._colours else self._image.copy()
            with pillow_errors():
                turn_upright(self._shown)
        return self._shown
