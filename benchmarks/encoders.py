"""The encoders beside their references, with random weights of the real width, on a GPU if there is one.

    python -m benchmarks.encoders [PART ...] [--rounds N] [--precision NAME]

It needs no network. An encoder and its peers take turns in one process, with the same precision and threads.
"""

import argparse
from functools import partial

import torch

from benchmarks import cores, encoder_speed, gpu_memory, whole_run
from benchmarks.measuring import DEVICE
from latentprep.encoders.trial import device_name
from latentprep.schema.tensors import DTYPES

OTHER_PARTS = {"run": whole_run.busy, "peaks": gpu_memory.peaks, "cores": cores.cores}


def main() -> None:
    names = [*encoder_speed.CASES, *OTHER_PARTS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--precision", choices=DTYPES, help="by default, the model's own on a GPU and float32 on a CPU")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(names):
        parser.error(f"there is no part {unknown.pop()}")

    print(f"{device_name(DEVICE)}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}", flush=True)
    for part in given.parts:
        OTHER_PARTS.get(part, partial(encoder_speed.speed, part, given.rounds, given.precision))()


if __name__ == "__main__":
    main()
