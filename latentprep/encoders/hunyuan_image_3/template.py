"""The model's chat template: a turn -> the pieces of its row, before any text is tokenised."""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic import BaseModel

from latentprep.schema.errors import Rejected

# A token's role in a stored feature is its place here, so this may only grow at the end.
KINDS = ("", "cfg", "cond_timestep", "cond_vae", "cond_vit", "gen_timestep", "guidance", "timestep_r", "gen_image")
TAGS = ("think", "recaption")
# Between turns, before the user's, before the model's, and round its answer.
_MARKS = {"instruct": ("\n\n", "User: ", "Assistant: ", "<answer>", "</answer>"), "pretrain": ("",) * 5}


class Picture(NamedTuple):
    ratio: int  # its bucket's number
    tokens: int


class Turn(BaseModel, frozen=True):
    """All that decides a row's tokens, besides the tokenizer. As JSON, it is the token encoder's input."""

    template: str
    base_size: int
    vit_slots: int
    markers: tuple[str, ...]  # after a target's timestep: guidance and timestep_r, in distilled checkpoints
    max_length: int
    system_prompt: str  # a text, or a preset's name
    cond_images: tuple[Picture, ...]
    prompt: str
    reasoning: str | None
    drop_think: bool
    target: Picture | None
    bot_task: str


class Text(NamedTuple):
    """Tokenised on its own: joined to its neighbours, it could give other tokens."""

    text: str
    kind: str = ""


class Special(NamedTuple):
    name: str
    kind: str = ""
    times: int = 1


def pieces(turn: Turn) -> Iterator[Text | Special]:
    between, user, bot, opening, closing = _MARKS[turn.template]
    yield Special("<|startoftext|>")
    if turn.system_prompt:
        yield from [Text(turn.system_prompt), Text(between)]
    yield Text(user)
    for picture in turn.cond_images:
        yield from _header(turn, picture, "cond_timestep")
        yield from [Special("<img>", "cond_vae", picture.tokens), Special("<joint_img_sep>")]
        yield from [Special("<img>", "cond_vit", turn.vit_slots), Special("<eoi>")]
    yield from [Text(turn.prompt, "cfg"), Text(between)]
    if turn.reasoning is not None or turn.target:
        yield from [Text(bot), *reasoning_pieces(turn.reasoning or "", turn.drop_think)]
        bot = ""
    if turn.target:
        yield Text(opening)
        yield from _header(turn, turn.target, "gen_timestep")
        yield from (Special(f"<{marker}>", marker) for marker in turn.markers)
        yield from [Special("<img>", "gen_image", turn.target.tokens), Special("<eoi>")]
        yield from [Text(closing), Text(between)]
    else:
        cues = {
            "think": "<think>",
            "recaption": "<recaption>",
            "img_ratio": f"{opening}<boi><img_size_{turn.base_size}>",
        }
        yield Text("" if turn.bot_task == "image" else bot + cues.get(turn.bot_task, ""))


def _header(turn: Turn, picture: Picture, timestep: str) -> list[Special]:
    names = ("<boi>", f"<img_size_{turn.base_size}>", f"<img_ratio_{picture.ratio}>")
    return [*map(Special, names), Special("<timestep>", timestep)]


def reasoning_pieces(text: str, drop_think: bool) -> list[Text]:
    """The tags stay in an unconditional row, and the words do not."""
    for tag in TAGS:
        before, opened, rest = text.partition(f"<{tag}>")
        inner, closed, after = rest.partition(f"</{tag}>")
        if closed:
            tagged = [] if drop_think and tag == "think" else [Text(opened), Text(inner, "cfg"), Text(closed)]
            return [*reasoning_pieces(before, drop_think), *tagged, *reasoning_pieces(after, drop_think)]
    return [Text(text, "cfg")] if text else []


def require_sound_reasoning(text: str) -> None:
    for tag in TAGS:
        if text.count(f"</{tag}>") > 1:
            detail = f"Its reasoning has </{tag}> twice, and the model's own code would lose the rest. Keep one."
            raise Rejected("bad_reasoning", detail)
    if len(reasoning_pieces(text, drop_think=False)) == 1:
        advice = "Put it in <think>...</think> or <recaption>...</recaption>."
        raise Rejected("bad_reasoning", f"Its reasoning has no pair of tags, and releases differ on that. {advice}")
