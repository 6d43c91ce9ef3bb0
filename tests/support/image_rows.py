"""HunyuanImage-3 rows from the real planner, tokenizer and row builder, with noise in place of the images."""

import json
import shutil
import zlib
from pathlib import Path

import torch

from latentprep.recipes import HUNYUAN_IMAGE, rows_of
from latentprep.recipes.dataset import Dataset
from latentprep.recipes.identify import identify
from latentprep.schema.errors import Rejected
from latentprep.schema.samples import Sample
from latentprep.schema.tensors import from_columns
from latentprep.store.local import LocalBackend


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def variant(checkpoint, folder, *, base_size, vit_max_patches, extra_buckets, guidance_token, timestep_r_token, **_):
    """A copy with a golden case's settings."""
    shutil.copytree(checkpoint, folder)
    settings = {"image_base_size": base_size, "cfg_distilled": guidance_token, "use_meanflow": timestep_r_token}
    edit_json(folder / "config.json", lambda c: c.update(settings, vit_processor={"max_num_patches": vit_max_patches}))
    if not extra_buckets:
        edit_json(folder / "tokenizer.json", lambda t: t.update(added_tokens=t["added_tokens"][:-4]))
    return folder


class RowMaker:
    def __init__(self, checkpoint, scratch, **options):
        settings = {"name": "x", "source": "in", "output": "out", "recipe": HUNYUAN_IMAGE.name, "options": options}
        found = identify(str(checkpoint), HUNYUAN_IMAGE, LocalBackend(scratch))
        self.planner = HUNYUAN_IMAGE.planner(Dataset.parse(settings, Path(scratch)), found)
        self.tokens = HUNYUAN_IMAGE.encoder("tokens").load(checkpoint, torch.float32, torch.device("cpu"))
        self.rows = rows_of(self.planner.columns)

    def sample(self, task, prompt, target=None, conditions=(), name="", **details):
        """Sizes are (width, height)."""
        attached = [{"name": f"{n}.png", "sha256": "x", "width": w, "height": h} for n, (w, h) in enumerate(conditions)]
        details |= {"task": task, "cond_images": [each["name"] for each in attached], "path": target and "target.png"}
        width, height = target or (0, 0)
        text = json.dumps({key: value for key, value in details.items() if value is not None})
        given = Sample(
            name or prompt, "x", prompt, file_width=width, file_height=height, details=text, attachments=attached
        )
        return self.planner.fit(given)[0]

    def features(self, sample):
        inputs, noise = self.planner.inputs(sample, {}), torch.Generator().manual_seed(zlib.crc32(sample.id.encode()))
        features = {"tokens": next(self.tokens([inputs.pop("tokens")]))[1]}
        if isinstance(features["tokens"], Rejected):
            raise features["tokens"]
        for slot, pixels in inputs.items():
            grid = (pixels.window.height // 16, pixels.window.width // 16)
            if slot.startswith("vae"):
                features[slot] = torch.randn(2, 8, *grid, generator=noise)
            else:
                features[slot] = torch.randint(256, (*grid, 768), generator=noise, dtype=torch.uint8)
        return features

    def __call__(self, *arguments, **details):
        sample = self.sample(*arguments, **details)
        row = self.rows.build(sample, self.features(sample))
        assert self.problems(row) == []
        return row

    def problems(self, row):
        names = ("input_ids", "posterior", "cond_posteriors", "cond_patches")
        return list(self.rows.check(row, {name: from_columns(name, row) for name in names}))


def assert_same(found, expected, where="batch"):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), where
        for key in expected:
            assert_same(found[key], expected[key], f"{where}.{key}")
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{where}[{index}]")
    elif isinstance(expected, torch.Tensor):
        assert (found.dtype, found.equal(expected)) == (expected.dtype, True), where
    else:
        assert found == expected, where
