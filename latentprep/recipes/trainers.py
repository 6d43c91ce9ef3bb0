"""Which trainers can take which recipe's rows. `export/` writes their files."""

from latentprep.config.exports import TrainerName

_WAN = ("wan-2.1", "wan-2.1-i2v", "wan-2.2", "wan-2.2-i2v")
# None stands for every recipe.
RECIPES_OF: dict[TrainerName, tuple[str, ...] | None] = {
    "musubi-tuner": (*_WAN, "hunyuan-video-1.5", "hunyuan-video-1.5-i2v", "qwen-image", "z-image"),
    "ltx-trainer": ("ltx-2",),
    # It has LTX-2 too, but caches the text from after the connectors, which it would take a model to run.
    "diffsynth": (*_WAN, "wan-2.2-ti2v-5b", "qwen-image", "z-image"),
    "webdataset": None,
}


def pairing_problem(trainer: TrainerName, recipe: str) -> str | None:
    taken = RECIPES_OF[trainer]
    if taken is None or recipe in taken:
        return None
    others = [name for name, recipes in RECIPES_OF.items() if recipes is None or recipe in recipes]
    return (
        f"{recipe} cannot be exported to {trainer}, which takes: {', '.join(taken)}. "
        f"{recipe} can be exported to: {', '.join(others)}."
    )
