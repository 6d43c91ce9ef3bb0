"""A HunyuanImage-3 source, as a user would have it."""

import json
import zlib

import numpy as np
from PIL import Image

REASONING = "<think>Plan it.</think><recaption>A red fox, snow.</recaption>"
FIVE_TASKS = [
    {"task": "t2t", "prompt": "What is the capital of France?"},
    {"task": "t2t", "prompt": "Hi", "system_prompt": "en_unified", "bot_task": "think"},
    {"task": "i2t", "prompt": "Describe.", "cond_images": ["wide.png"]},
    {"task": "t2i", "prompt": "A cat", "image": "square.png"},
    {"task": "t2ti", "prompt": "A fox", "image": "tall.png", "reasoning": REASONING},
    {"task": "it2i", "prompt": "Make it blue", "image": "square.png", "cond_images": ["wide.png", "tall.png"]},
    {"task": "it2i", "prompt": "Swap", "image": "square.png", "cond_images": ["tall.png", "square.png"]},
]
SIZES = {"wide.png": (640, 480), "tall.png": (200, 800), "square.png": (300, 300)}


def write_image(path, size, seed=None):
    draw = np.random.default_rng(zlib.crc32((seed or path.name).encode()))
    Image.fromarray(draw.integers(0, 256, (size[1], size[0], 3), np.uint8)).save(path)


def write_lines(project, lines):
    (project.source / "lines.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return project


def as_image_project(project, checkpoint, lines=FIVE_TASKS):
    for name, size in SIZES.items():
        write_image(project.source / name, size)
    return write_lines(project, lines).set(recipe="hunyuan-image-3", checkpoint=str(checkpoint), video=None)
