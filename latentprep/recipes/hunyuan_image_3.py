"""HunyuanImage-3: a token layout for each sample, the VAE's posterior of each image, and SigLIP2's patches.

The model has no text encoder: token ids go straight into the decoder that is trained. None of its code is run.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

from pydantic import ValidationError

from latentprep.config.dataset_file import DatasetFile, describe
from latentprep.config.reading import Video
from latentprep.encoders.checkpoint import Checkpoint
from latentprep.encoders.hunyuan_image_3.files import PRESETS, PROMPTS
from latentprep.encoders.hunyuan_image_3.sizes import CELL, buckets, vit_grid
from latentprep.encoders.hunyuan_image_3.template import TAGS, Picture, Turn, reasoning_pieces, require_sound_reasoning
from latentprep.formats.hunyuan_image_3.schema import LAYOUT, TYPES
from latentprep.formats.hunyuan_image_3.tasks import MANIFEST_KEYS, Line, Options, line_of
from latentprep.media.windows import Excerpt, Size, Window, nearest_size
from latentprep.recipes.recipe import Inputs, Recipe
from latentprep.schema.columns import ITEM_SIZE, Columns, VideoUsed
from latentprep.schema.errors import Rejected, SettingsError
from latentprep.schema.samples import Sample, encoder_of

_DYNAMIC = {"think": "en_think_recaption", "recaption": "en_recaption", "image": "en_vanilla"}


class ImagePlanner:
    video: VideoUsed | None = None
    image_sizes: tuple[str, ...] = ()

    def __init__(self, dataset: DatasetFile, checkpoint: Checkpoint) -> None:
        vae, self._config = checkpoint.parts["vae"].config, checkpoint.parts["tokens"].config
        self._options = Options.model_validate(dataset.options)
        self._template = self._options.template or self._config["template"]
        if self._template not in ("instruct", "pretrain"):
            raise SettingsError(f"The checkpoint's template is {self._template!r}. Choose one with options.template.")
        if problem := self._preset_problem(self._options.system_prompt):
            raise SettingsError(f"options.system_prompt: {problem}")
        self._vit_slots = checkpoint.parts["vit"].config["max_num_patches"]
        self._buckets = buckets(self._config["base_size"], self._config["extra_buckets"])
        self._bucket_for = cache(lambda width, height: nearest_size(self._buckets, width, height))
        self._vit_grid = cache(lambda width, height: vit_grid(width, height, self._vit_slots))
        self._channels = vae["latent_channels"]
        constants = {
            "template": self._template,
            "scaling_factor": float(vae["scaling_factor"]),
            "channels": self._channels,
            "vit_slots": self._vit_slots,
            **{name: self._config[name] for name in ("rope_dim", "rope_theta", "guidance", "timestep_r")},
            **{f"{name}_id": self._config["special"][f"<{name}>"] for name in ("pad", "cfg", "img", "timestep")},
        }
        self.columns = Columns(
            recipe=dataset.recipe_name,
            layout=LAYOUT,
            dtype=dataset.storage_dtype,
            shapes={},
            types=TYPES,
            constants=constants,
        )

    def fit(self, given: Sample) -> list[Sample]:
        if given.file_duration:
            raise Rejected("not_an_image", "It is a video, and this model takes only still images.")
        line = line_of(given)
        self._require_plain_text(given, line)
        group = [line.task, *([f"{len(line.cond_images)}cond"] if line.cond_images else [])]
        width = height = 0
        if line.draws:
            width, height = self._bucket_for(*line.size or (given.file_width, given.file_height))
            group += [f"{width}x{height}", *([] if line.path else ["noimage"])]
        fitted = replace(given, width=width, height=height, num_frames=1 if line.path else 0, group="-".join(group))
        return [replace(fitted, media_type="image") if given.file_sha256 else fitted]

    def _require_plain_text(self, sample: Sample, line: Line) -> None:
        require_sound_reasoning(line.reasoning or "")
        if problem := self._preset_problem(self._system_prompt(line)):
            raise Rejected("bad_task", f"system_prompt: {problem}")
        # A system prompt is left alone, since the model's own speak of its tags.
        words = [piece.text for piece in reasoning_pieces(line.reasoning or "", False) if piece.kind]
        for field, text in [("prompt", sample.caption), *(("reasoning", each) for each in words)]:
            if found := [name for name in re.findall(r"<[^<>]+>", text) if name in self._config["special"]]:
                raise Rejected("special_token", f"Its {field} holds {found[0]}, a token of the model's own. Remove it.")

    def _preset_problem(self, system_prompt: str) -> str | None:
        """Catches a system prompt that is meant as a preset's name, which must not become the text of every row."""
        if system_prompt in self._config["presets"]:
            return None
        if system_prompt in PRESETS:
            return f"{system_prompt} is not in the checkpoint's {PROMPTS}. Give the text itself."
        if re.fullmatch(r"\s*(en[_-][\w-]+|custom)\s*", system_prompt, re.IGNORECASE):
            return f"{system_prompt!r} is no preset. Give the text itself, or one of: {', '.join(PRESETS)}."
        return None

    def _system_prompt(self, line: Line) -> str:
        given = self._options.system_prompt if line.system_prompt is None else line.system_prompt
        return {"dynamic": _DYNAMIC.get(_bot_task(line), ""), "none": ""}.get(given.strip().lower(), given)

    def inputs(self, sample: Sample, derived: Mapping[str, str]) -> Inputs:
        line, sizes = line_of(sample), []
        inputs: Inputs = {}
        for number, image in enumerate(sample.attachments):
            sizes.append(self._bucket_for(image["width"], image["height"]))
            rows, columns = self._vit_grid(image["width"], image["height"])
            whole = Window(0, 1, 0, columns * CELL, rows * CELL, "stretch")  # the ViT sees no crop
            cropped, treatments = Window(0, 1, 0, *sizes[-1], "lanczos"), image.get("treatments") or ""
            inputs[f"vae.{number}"] = Excerpt(image["name"], image["sha256"], cropped, treatments)
            inputs[f"vit.{number}"] = Excerpt(image["name"], image["sha256"], whole, treatments)
        if line.path:
            window = Window(0, 1, 0, sample.width, sample.height, "lanczos")
            inputs["vae"] = Excerpt(sample.file_name, sample.file_sha256, window, sample.file_treatments)
        turn = Turn(
            template=self._template,
            base_size=self._config["base_size"],
            vit_slots=self._vit_slots,
            markers=tuple(name for name in ("guidance", "timestep_r") if self._config[name]),
            max_length=self._config["max_length"],
            system_prompt=self._system_prompt(line),
            cond_images=tuple(map(self._picture, sizes)),
            prompt=sample.caption,
            reasoning=line.reasoning,
            drop_think=self._config["drop_think"] if self._options.drop_think is None else self._options.drop_think,
            target=self._picture((sample.width, sample.height)) if line.draws else None,
            bot_task="image" if line.draws else _bot_task(line),
        )
        return inputs | {"tokens": turn.model_dump_json()}

    def _picture(self, size: Size) -> Picture:
        return Picture(self._buckets.index(size), math.prod(size) // CELL**2)

    def expected_bytes(self, sample: Sample, inputs: Inputs) -> int:
        per_cell = {"vae": 2 * self._channels * ITEM_SIZE[self.columns.dtype] + 4, "vit": 3 * CELL**2 + 4}
        images = sum(
            per_cell[encoder_of(slot)] * given.window.width * given.window.height // CELL**2
            for slot, given in inputs.items()
            if isinstance(given, Excerpt) and isinstance(given.window, Window)
        )
        return images + len(inputs.get("tokens", ""))

    def derived_bytes(self, sample: Sample) -> int:
        return 0


def _bot_task(line: Line) -> str:
    if line.bot_task:
        return line.bot_task
    if line.draws:  # it has been done already, and the reasoning shows which it was
        return next((tag for tag in TAGS if f"<{tag}>" in (line.reasoning or "")), "image")
    return "think" if line.task == "t2ti" else "auto"


@dataclass(frozen=True, kw_only=True)
class ImageRecipe(Recipe):
    rows = "latentprep.formats.hunyuan_image_3.rows:ImageRows"
    collator = "latentprep.formats.hunyuan_image_3.collator"
    manifest_keys = MANIFEST_KEYS
    rows_per_shard = 256
    whole_numbers = ("tokens", "vit")
    bucket_words = "task, condition images, width x height"
    file_noun = "image"

    @property
    def layout(self) -> tuple[str, ...]:
        return LAYOUT

    def problems(self, file: DatasetFile) -> Iterator[str]:
        if file.video != Video():
            yield f"video: {self.name} has no such settings. Remove them."
        if file.curate.is_on:
            yield f"curate: {self.name} has no such settings. Remove them."
        if file.image.sizes:
            yield f"image: {self.name} has the buckets of its checkpoint. Remove these settings."
        try:
            Options.model_validate(file.options)
        except ValidationError as error:
            yield from (describe(problem, "options") for problem in error.errors())

    def planner(self, file: DatasetFile, checkpoint: Checkpoint) -> ImagePlanner:
        return ImagePlanner(file, checkpoint)

    def starter_settings(self) -> str:
        keys = (f"  # {name}:  # {field.description}\n" for name, field in Options.model_fields.items())
        return "options:\n" + "".join(keys)
