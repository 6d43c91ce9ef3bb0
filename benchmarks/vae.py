"""The VAE beside diffusers': speed, memory and error."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measuring import DEVICE, ON_GPU, in_turns, matmul_rate, measure, print_table
from latentprep.encoders.hunyuan_video_vae.streaming import StreamingVae
from latentprep.encoders.parts.diffusers_vae import hunyuan_video_reference
from latentprep.encoders.trial import outputs, relative_error, trial_clip
from latentprep.recipes import HUNYUAN_VIDEO

DTYPE = torch.float16 if ON_GPU else torch.bfloat16  # CPUs have no fast float16
SHAPES = [(848, 480, 121), (1280, 720, 121)] if ON_GPU else [(464, 272, 17)]
SMALL = (464, 272, 17) if ON_GPU else (160, 96, 17)
GPU_SIZES = {(848, 480): 12e9, (1280, 720): 24e9}
_SPEC = HUNYUAN_VIDEO.encoder("vae")
_CONTEXT_BYTES = 1e9  # of a GPU's memory, for CUDA itself


def speed(checkpoint: Path, rounds: int) -> None:
    ours, untiled, tiled = (
        kind(checkpoint, DTYPE, DEVICE) for kind in (StreamingVae, hunyuan_video_reference, hunyuan_video_reference)
    )
    tiled.model.enable_tiling()
    encoders = {"ours": ours, "diffusers, untiled": untiled, "diffusers, tiled": tiled}
    if ON_GPU:
        encoders["diffusers, compiled"] = compiled = hunyuan_video_reference(checkpoint, DTYPE, DEVICE)
        # Block by block. As a whole, the compiler would unroll the attention mask's loop over every token.
        for block in [*compiled.model.encoder.down_blocks, *compiled.model.encoder.mid_block.resnets]:
            block.compile()

    small = [trial_clip(*SMALL)]
    (exact,) = outputs(_SPEC.load_reference(checkpoint, torch.float32, DEVICE), small)
    errors = [relative_error(outputs(encoder, small)[0], exact) for encoder in (ours, untiled)]
    print(f"VAE error against float32 at {_name(SMALL)}: ours {errors[0]:.2e}, diffusers {errors[1]:.2e}", end="")
    print(f", ratio {errors[0] / errors[1]:.2f}", flush=True)

    rate = matmul_rate(DTYPE)
    for shape in SHAPES:
        clip = trial_clip(*shape)
        chunk = ours.chunk_for(*shape[:2])
        contenders = {name: partial(outputs, encoder, [clip]) for name, encoder in encoders.items()}
        if ON_GPU:  # for tuning chunk_for
            contenders |= {f"ours, chunks of {n}": partial(ours.encode, clip, n) for n in (2, 4, 8, 16) if n != chunk}
        else:  # PyTorch compiles again for large tensors, once
            outputs(ours, [clip[:5]])
        results = in_turns(contenders, rounds)
        path = "compiled" if ours.fuse.enabled else "NOT compiled"
        print(f"VAE at {_name(shape)} in {DTYPE}, {path}, chunks of {chunk}; matmul {rate / 1e12:.2f} TFLOP/s")
        flop = {name: _flop(encoders[name], shape) for name in ("ours", "diffusers, untiled")}
        print_table(results, flop, rate)


def memory(checkpoint: Path, rounds: int) -> None:
    ours = StreamingVae(checkpoint, DTYPE, DEVICE)
    width, height = (848, 480) if ON_GPU else (208, 128)
    chunk, clip = ours.chunk_for(width, height), trial_clip(width, height, 121)
    ours.encode(clip[:21], chunk)
    short, long = (measure(partial(ours.encode, clip[:frames], chunk))[1] / 1e9 for frames in (17, 121))
    print(f"VAE memory without weights at {width}x{height}, chunks of {chunk}: ", end="")
    print(f"17 frames {short:.2f} GB, 121 frames {long:.2f} GB, ratio {long / short:.2f}", flush=True)
    del ours
    for size, limit in GPU_SIZES.items() if ON_GPU else ():
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(min(1.0, (limit - _CONTEXT_BYTES) / torch.cuda.mem_get_info()[1]))
        running = _SPEC.load(checkpoint, DTYPE, DEVICE)
        (result,) = in_turns({"ours": partial(outputs, running, [trial_clip(*size, 121)])}, 1).values()
        fate = result.failure or f"{result.seconds:.2f} s with chunks of {running.encoder.chunk_for(*size)}"
        print(f"VAE at {_name((*size, 121))} within {limit / 1e9:.0f} GB: {fate}", flush=True)
        del running
        torch.cuda.set_per_process_memory_fraction(1.0)


def _flop(encoder: Callable, shape: tuple[int, int, int]) -> float:
    """Counted on a clip of 16x16 and scaled up, which leaves out attention's square."""
    width, height, frames = shape
    with torch.compiler.set_stance("force_eager"), FlopCounterMode(display=False) as counter:
        outputs(encoder, [np.zeros((frames, 16, 16, 3), np.uint8)])
    return counter.get_total_flops() * width * height / 16**2


def _name(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
