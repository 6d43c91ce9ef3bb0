"""Every encoder beside its reference: time, peak memory and share of the machine's matmul rate."""

import random
import string
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import real_sizes
from benchmarks.measuring import DEVICE, ON_GPU, in_turns, matmul_rate, print_table
from latentprep.encoders.catalog import QWEN_IMAGE_TEMPLATE, WAN_VAE
from latentprep.encoders.parts.memory import release_memory
from latentprep.encoders.running import Running
from latentprep.encoders.spec import EncoderSpec, SoundInput
from latentprep.encoders.trial import outputs, relative_error, trial_clip
from latentprep.recipes import RECIPES
from latentprep.recipes.tiny.pipelines import qwen_tokenizer
from latentprep.schema.tensors import DTYPES, dtype_name

BLOCKS = None if ON_GPU else 2  # of a transformer. None is its real depth
CAPTIONS = 64 if ON_GPU else 8


@dataclass(frozen=True)
class Case:
    recipe: str
    encoder: str
    on_cpu: tuple[int, int, int] = (1, 480, 848)  # frames, height and width. A GPU gets the recipe's default size
    count: int = 1  # of inputs on a CPU. A GPU gets 16 of any still


CASES = {
    "hunyuan-video-vae": Case("hunyuan-video-1.5-i2v", "vae", (9, 272, 272)),
    "wan-vae": Case("wan-2.1-i2v", "vae", (33, 240, 416)),
    "wan-condition": Case("wan-2.1-i2v", "condition", (81, 96, 160)),
    "wan-5b-vae": Case("wan-2.2-ti2v-5b", "vae", (17, 160, 288)),
    "ltx-vae": Case("ltx-2", "vae", (33, 192, 256)),
    "ltx-audio-vae": Case("ltx-2", "audio_vae", count=2),
    "qwen-image-vae": Case("qwen-image", "vae", (1, 512, 512)),
    "z-image-vae": Case("z-image", "vae", (1, 512, 512)),
    "hunyuan-image-vae": Case("hunyuan-image-3", "vae", (1, 192, 192)),
    "siglip": Case("hunyuan-video-1.5-i2v", "siglip", count=8),
    "clip": Case("wan-2.1-i2v", "clip", count=16),
    "hunyuan-video-qwen": Case("hunyuan-video-1.5-i2v", "qwen"),
    "byt5": Case("hunyuan-video-1.5-i2v", "byt5"),
    "umt5": Case("wan-2.1-i2v", "umt5"),
    "gemma": Case("ltx-2", "gemma"),
    "qwen-image-qwen": Case("qwen-image", "qwen"),
    "z-image-qwen": Case("z-image", "qwen"),
}


def speed(name: str, rounds: int, precision: str | None) -> None:
    """Without a `precision`, a GPU has the model's own, and a CPU float32."""
    case = CASES[name]
    spec = RECIPES[case.recipe].encoder(case.encoder)
    dtype = DTYPES[precision or (spec.precision if ON_GPU else "float32")]
    tf32 = ON_GPU and spec.tf32 and not precision
    inputs, described = _inputs(case, spec)
    with TemporaryDirectory() as folder:
        encoders = dict(_contenders(spec, (_checkpoint(case, spec, Path(folder)), dtype, DEVICE, tf32)))
        difference = _warm_up(spec, encoders, inputs)
        results = in_turns({label: partial(outputs, each, inputs) for label, each in encoders.items()}, rounds)
        flop = {"ours": _flop(spec, encoders["ours"], inputs)}
    print(f"{name}: {described}, {'TF32' if tf32 else dtype_name(dtype)}; {difference}")
    print_table(results, flop, matmul_rate(dtype, tf32))
    if ON_GPU and (fuse := getattr(encoders["ours"].encoder, "fuse", None)):
        won = f"the 2D convolutions won {sum(fuse.parts_won.values())} of {len(fuse.parts_won)} cases"
        print(f"  {'compiled' if fuse.enabled else 'NOT compiled'}; {won}")
    del encoders
    release_memory()


def _checkpoint(case: Case, spec: EncoderSpec, folder: Path) -> Path:
    real_sizes.write(case.recipe, folder, getattr(spec.files, "folders", ()), BLOCKS)
    if case.recipe == "qwen-image":  # it knows the template's words, as the real one does
        qwen_tokenizer([QWEN_IMAGE_TEMPLATE]).save_pretrained(folder / "tokenizer")
    return folder


def _inputs(case: Case, spec: EncoderSpec) -> tuple[list[Any], str]:
    if isinstance(spec.reads, SoundInput):
        return resolve_name(spec.reference.inputs)(True, DEVICE) * case.count, f"{case.count} sounds of 5 s"
    depth = f", {BLOCKS} blocks" if BLOCKS else ""
    if not spec.reads_files:  # a letter is about one token to the tiny tokenizers
        draw = random.Random(0)
        captions = ["".join(draw.choices(string.ascii_lowercase, k=draw.randint(25, 85))) for _ in range(CAPTIONS)]
        if spec.caption_step:
            captions = [spec.caption_step.derive(f'"{caption[9:]}"') for caption in captions]
        return captions, f"{CAPTIONS} captions of 25 to 85 tokens{depth}"
    frames, height, width = real_sizes.SHAPES[case.recipe] if ON_GPU and not spec.reads.first_only else case.on_cpu
    count = 16 if ON_GPU and frames == 1 else case.count
    described = f"{count} of {width}x{height}x{frames}{depth if spec.reads.first_only else ''}"
    return [trial_clip(width, height, frames)] * count, described


def _contenders(spec: EncoderSpec, given: tuple[Any, ...]) -> Iterator[tuple[str, Running]]:
    if BLOCKS and "unused_blocks" in spec.parameters:  # of so few blocks, leaving some out would flatter us
        spec = replace(spec, parameters={**spec.parameters, "unused_blocks": 0})
    ours = spec.load(*given)
    if BLOCKS and spec.name == "clip":
        blocks = next(each for each in ours.encoder.model.modules() if isinstance(each, torch.nn.ModuleList))
        blocks.append(blocks[-1])
    yield "ours", ours
    yield "reference", spec.load_reference(*given)
    if not spec.reads_files:  # as FastVideo does it, and a far better peer than a pipeline that pads
        yield "unpadded, one at a time", lambda texts: enumerate(outputs(ours, [text])[0] for text in texts)
    if spec.name == "condition":
        yield "our VAE, on every frame", WAN_VAE.load(*given)
    if ON_GPU and spec.name == "vae" and hasattr((compiled := spec.load_reference(*given)).encoder, "model"):
        # Block by block. As a whole, the compiler would unroll the loops over chunks and over the attention mask.
        # Blocks of one class share a limit of eight variants, past which they would quietly run uncompiled.
        torch._dynamo.config.recompile_limit = 256
        encoder = compiled.encoder.model.encoder
        for block in [*encoder.down_blocks, *encoder.mid_block.resnets]:
            block.compile()
        yield "reference, compiled", compiled


def _warm_up(spec: EncoderSpec, encoders: dict[str, Running], inputs: list[Any]) -> str:
    """Runs them on a short input, and says how far ours is from the reference."""
    short = [inputs[0][:9] if spec.reads_files else inputs[0]]
    # A GPU warms the others up in its uncounted round, where one that fails does not end the benchmark.
    warmed = [encoders["ours"], encoders["reference"]] if ON_GPU else encoders.values()
    found, expected, *_ = (spec.tensors(outputs(encoder, short)[0]) for encoder in warmed)
    if getattr(getattr(encoders["ours"].encoder, "fuse", None), "enabled", False):
        outputs(encoders["ours"], inputs)  # other lengths of a chunk are compiled anew
    if BLOCKS and ("unused_blocks" in spec.parameters or spec.name == "clip"):
        return "all run every block"
    return f"they differ by {max(map(relative_error, found, expected)):.1e}"


def _flop(spec: EncoderSpec, encoder: Running, inputs: list[Any]) -> float:
    """The arithmetic of convolutions and matrix products. On a CPU, a VAE's is counted on a corner and scaled up.

    On a GPU a new size would be raced, which would count every round, and another convolution might win.
    """
    scale = 1.0
    if spec.name in ("vae", "condition") and not ON_GPU:
        scale, inputs = inputs[0][0, :, :, 0].size / 32**2, [clip[:, :32, :32].copy() for clip in inputs]
    with torch.compiler.set_stance("force_eager"), FlopCounterMode(display=False) as counter:
        outputs(encoder, inputs)
    return counter.get_total_flops() * scale
