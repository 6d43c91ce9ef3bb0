"""The doctor's trials of the machine that encodes: its device and driver, its memory and its compiler.

For a Docker runner they are made inside a container of the image.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from importlib import import_module

from rich.filesize import decimal

from latentprep.doctor.findings import Finding, Results, attempt
from latentprep.encoders import devices
from latentprep.encoders.devices import usable_gpus
from latentprep.recipes.dataset import Dataset


def examine_machine(dataset: Dataset, weight_bytes: Mapping[str, int]) -> Iterator[Finding]:
    on_gpu: dict[str, bool] = {}  # by encoder. It stays empty if the device has a problem
    yield from attempt("libraries", _try_libraries)
    yield from attempt("device", partial(_try_device, dataset, on_gpu))
    yield from attempt("memory", partial(_try_memory, dataset, on_gpu, weight_bytes))
    yield from attempt("compiler", partial(_try_compiler, on_gpu))


def _try_libraries() -> Results:
    names = ("torch", "transformers", "diffusers", "av")
    yield "ok", ", ".join(f"{name} {import_module(name).__version__}" for name in names) + "."


def _try_device(dataset: Dataset, on_gpu: dict[str, bool]) -> Results:
    import torch

    weighted = [spec.name for spec in dataset.recipe.encoders if spec.precision]
    on_gpu |= {name: usable_gpus(dataset.device_of(name), name) > 0 for name in weighted}
    if names := [name for name in weighted if on_gpu[name]]:
        cards = ", ".join(torch.cuda.get_device_name(device) for device in devices.visible().values())
        yield "ok", f"{', '.join(names)} will run on: {cards}, with CUDA {torch.version.cuda}."
    if names := [name for name in weighted if dataset.device_of(name) == "cpu"]:
        yield "ok", f"{', '.join(names)} will run on the CPU, as the dataset file asks."
    if names := [name for name in weighted if dataset.device_of(name) == "auto" and not on_gpu[name]]:
        yield "warning", f"There is no GPU, so {', '.join(names)} will run on the CPU. Real models are very slow there."


def _try_memory(dataset: Dataset, on_gpu: Mapping[str, bool], weight_bytes: Mapping[str, int]) -> Results:
    import psutil
    import torch

    # The encoders run one after another, so the largest decides.
    available = psutil.virtual_memory().available
    name, size = max(weight_bytes.items(), key=lambda item: item[1], default=("", 0))
    if size <= available:
        yield "ok", f"{decimal(available)} of main memory is available."
    else:
        # Files in float32 are loaded at half their size, and weights that go to a GPU only pass through.
        hopeless = on_gpu.get(name) is False and size / 2 > available
        found = f"{name}'s files take {decimal(size)}, and {decimal(available)} of main memory is available."
        yield "problem" if hopeless else "warning", f"{found} Close other programs, or use a larger machine."

    specs = [dataset.recipe.encoder(name) for name in on_gpu if on_gpu[name]]
    for device in devices.visible().values() if specs else ():
        free, total = torch.cuda.mem_get_info(device)
        largest = max(specs, key=lambda spec: spec.least_memory)
        found = f"{device} has {decimal(free)} free of {decimal(total)}"
        needs = f"{largest.name} needs an estimated {decimal(largest.least_memory)} at the default size"
        if largest.least_memory <= free:
            yield "ok", f"{found}, and {needs}."
        else:
            cure = f"Free the GPU, use smaller sizes, or set `device: {{{largest.name}: cpu}}`."
            yield "problem" if largest.least_memory > total else "warning", f"{found}, but {needs}. {cure}"


def _try_compiler(on_gpu: Mapping[str, bool]) -> Results:
    import torch

    from latentprep.encoders.parts.fusing import compiler_problem

    if not on_gpu:
        yield "not tried", "The device must work first."
        return
    device = next(iter(devices.visible().values())) if on_gpu.get("vae") else torch.device("cpu")
    if problem := compiler_problem(device):
        yield "warning", f"{problem} Until then the VAE runs uncompiled, which is slower."
    else:
        yield "ok", f"torch.compile works on {device}."
