"""A contact sheet: a line of frames for each sample."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from latentprep.schema.samples import Sample

_FRAMES = 5
_CELL, _GAP, _LINE = (300, 200), 8, 20  # pixels


class Strip(NamedTuple):
    title: str
    caption: str
    lines: list[list[Image.Image] | str]  # pictures, or why there are none

    @classmethod
    def of(cls, sample: Sample, clips: Sequence[NDArray[np.uint8] | str]) -> Self:
        frames = max(sample.num_frames, 1)
        shown = np.linspace(0, frames - 1, min(_FRAMES, frames)).round().astype(int)
        lines = [
            clip if isinstance(clip, str) else [ImageOps.contain(Image.fromarray(clip[i]), _CELL) for i in shown]
            for clip in clips
        ]
        when = f"from {sample.start:.2f} s, frames {', '.join(map(str, shown))}" if len(shown) > 1 else ""
        return cls(f"{sample.file_name}    {sample.bucket}    {when}", " ".join(sample.caption.split()), lines)


def draw(strips: Sequence[Strip]) -> Image.Image:
    heights = [2 * _LINE + sum(_height(line) + _GAP for line in strip.lines) + 2 * _GAP for strip in strips]
    sheet = Image.new("RGB", (_FRAMES * (_CELL[0] + _GAP) + _GAP, sum(heights)), "#303030")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    top = _GAP
    for strip in strips:
        for text, colour in ((strip.title, "white"), (strip.caption, "silver")):
            pen.text((_GAP, top), text[:300].replace("\n", " "), colour, font)
            top += _LINE
        for line in strip.lines:
            if isinstance(line, str):
                pen.text((_GAP, top), line, "orange", font)
            else:
                for column, picture in enumerate(line):
                    sheet.paste(picture, (_GAP + column * (picture.width + _GAP), top))
            top += _height(line) + _GAP
        top += 2 * _GAP
    return sheet


def _height(line: list[Image.Image] | str) -> int:
    return _LINE if isinstance(line, str) else line[0].height
