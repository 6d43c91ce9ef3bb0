"""One process of a training job. It logs each step with the loader's state, and can be killed at any moment."""

import json
import os
import sys
import time
from pathlib import Path

import torch.distributed as dist

import latentprep

output, folder, rank, workers, stall_after = sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:])
dist.init_process_group("gloo", f"file://{folder}/meeting-{workers}", rank=rank, world_size=2)
loader, journal = latentprep.dataloader(output, batch_size=3, num_workers=workers), folder / f"{rank}.jsonl"
if journal.exists():
    loader.load_state_dict(json.loads(journal.read_text().splitlines()[-1])["state"])
for step, batch in enumerate(loader, 1):
    dist.barrier()  # which would hang if one rank had fewer steps
    with journal.open("a") as file:
        print(json.dumps({"ids": [info["id"] for info in batch["info_list"]], "state": loader.state_dict()}), file=file)
    if step == stall_after:
        os.write(1, b"stalled\n")
        time.sleep(600)
dist.destroy_process_group()
