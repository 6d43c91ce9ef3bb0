"""Using less memory changes no value."""

import pytest
import torch

from latentprep.encoders.parts import offloading, transformers_models
from latentprep.encoders.running import Running
from latentprep.encoders.trial import relative_error
from tests.support.encoders import ENCODERS, results, small_inputs

CPU = torch.device("cpu")
TEXT_ENCODERS = [each for each in ENCODERS if not each.values[1].reads_files]


def offloaded_share(running):
    weights = list(running.encoder.model.parameters())
    return sum(weight.numel() for weight in weights if weight.is_meta) / sum(weight.numel() for weight in weights)


@pytest.mark.parametrize(("recipe", "spec"), ENCODERS)
def test_every_step_of_backing_off_gives_the_references_values(tiny_checkpoints, recipe, spec):
    folder, inputs, steps = tiny_checkpoints(recipe), small_inputs(spec, frames=13), 0
    expected = results(spec, spec.load_reference(folder, torch.float32, CPU), inputs)
    running = spec.load(folder, torch.float32, CPU)
    while running.back_off():
        steps += 1
        assert max(map(relative_error, results(spec, running, inputs), expected)) < 1e-5
    assert steps


@pytest.mark.parametrize(("recipe", "spec"), TEXT_ENCODERS)
@pytest.mark.parametrize("loader", ["load", "load_reference"])
def test_a_model_that_is_offloaded_from_the_start_gives_the_same_bits(
    tiny_checkpoints, recipe, spec, loader, monkeypatch
):
    given, inputs = (tiny_checkpoints(recipe), torch.float32, CPU), small_inputs(spec)
    whole = getattr(spec, loader)(*given)
    room = offloading.HEADROOM + sum(weight.nbytes for weight in whole.encoder.model.parameters()) - 1
    for module in (offloading, transformers_models):
        monkeypatch.setattr(module, "free_memory", lambda device: room)
    partly = getattr(spec, loader)(*given)
    assert offloaded_share(whole) == 0 < offloaded_share(partly) < 0.5  # only the last block
    assert all(map(torch.equal, results(spec, partly, inputs), results(spec, whole, inputs)))


class Scarce:
    """Gives its inputs back from the last to the first, and fails once in the middle."""

    def __init__(self, error):
        self.error, self.given = error, []

    def __call__(self, inputs):
        self.given.append(inputs)
        for position in reversed(range(len(inputs))):
            if inputs[position] == "b" and self.error:
                raise self.error
            yield position, inputs[position].upper()

    def back_off(self):
        self.error = None
        return True


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError(), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate")],
)
def test_after_backing_off_only_the_inputs_that_are_left_are_encoded(error):
    running = Running("toy", 0, lambda: Scarce(error), CPU, tf32=False)
    assert list(running(["a", "b", "c"])) == [(2, "C"), (1, "B"), (0, "A")]
    assert running.encoder.given == [["a", "b", "c"], ["a", "b"]]


def test_another_fault_is_not_taken_for_a_lack_of_memory():
    with pytest.raises(RuntimeError, match="illegal"):
        list(Running("toy", 0, lambda: Scarce(RuntimeError("an illegal memory access")), CPU, tf32=False)(["b"]))


@pytest.mark.parametrize("tf32", [False, True])
def test_tf32_is_as_asked_only_while_the_encoder_works(tf32):
    def flag():
        return torch.backends.cudnn.conv.fp32_precision == "tf32"

    running = Running("toy", 0, lambda: lambda texts: enumerate(flag() for _ in texts), CPU, tf32)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=not tf32):
        assert [(inside, flag()) for _, inside in running(["a", "b"])] == [(tf32, not tf32)] * 2
