from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from latentprep import Batch, collate
from latentprep.schema.errors import DataError, SettingsError
from tests.support.image_project import REASONING
from tests.support.image_rows import assert_same

SIZES = st.sampled_from([(640, 480), (100, 400), (33, 47), (2000, 100)])
TEXTS = st.text("ab 猫\n", max_size=12)
SQUARE = (256, 256)


@st.composite
def buckets(draw):
    """Up to three samples that may share a batch, and options."""
    task = draw(st.sampled_from(["t2t", "i2t", "t2i", "t2ti", "it2i"]))
    count, target = draw(st.integers(1, 2)) * task.startswith("i"), draw(SIZES) if task.endswith("i") else None
    samples = [
        {
            "task": task,
            "name": str(number),
            "prompt": draw(TEXTS),
            "target": target,
            "conditions": [draw(SIZES) for _ in range(count)],
            "system_prompt": draw(TEXTS),
            "reasoning": f"<think>{draw(TEXTS)}</think>" if task == "t2ti" else None,
        }
        for number in range(draw(st.integers(1, 3)))
    ]
    return samples, {"cfg_factor": draw(st.integers(1, 3)), "kv_cache": draw(st.booleans())}


def entry(field, sample):
    if isinstance(field, dict):
        return {name: entry(inner, sample) for name, inner in field.items()}
    return None if field is None else field[sample]


@settings(max_examples=25)
@given(buckets())
def test_a_batch_equals_its_samples_collated_alone(make_row, bucket):
    samples, options = bucket
    rows = [make_row(**sample) for sample in samples]
    batch = collate(rows, **options)
    assert len(batch["input_ids"]) == len(rows) * options["cfg_factor"]
    for sample, row in enumerate(rows):
        alone, its_rows = collate([row], **options), slice(sample, None, len(rows))
        length = alone["input_ids"].shape[1]
        assert batch.keys() == alone.keys()
        for name, field in batch.items():
            if field is None or name == "shared":
                assert field == alone[name]
            elif name == "attention_mask":
                assert field[its_rows, :, :length].equal(F.pad(alone[name], (0, field.shape[3] - length)))
            elif name == "rope_cache":
                assert field[its_rows, :, :length].equal(alone[name])
            elif name.endswith(("_ids", "_mask", "_index", "real_pos")):
                assert field[its_rows, :length].equal(alone[name])
            else:
                assert_same(entry(field, sample), entry(alone[name], 0), name)


@pytest.mark.parametrize("per_prompt", [1, 2, 6])
@settings(max_examples=12)
@given(buckets(), st.data())
def test_repeat_concat_select_and_slice_commute_with_collation(make_row, per_prompt, bucket, data):
    samples, options = bucket
    prompts = [make_row(**sample) for sample in samples]
    rows = [row for row in prompts for _ in range(per_prompt)]
    batch = collate(rows, **options)
    assert_same(collate(prompts, **options).repeat(per_prompt), batch)

    cuts = sorted({0, len(rows), *data.draw(st.sets(st.integers(0, len(rows)), max_size=2))})
    parts = [collate(rows[start:stop], **options) for start, stop in pairwise(cuts)]
    assert_same(Batch.concat(parts), batch)
    assert_same(batch.slice(*cuts[-2:]), parts[-1])
    chosen = data.draw(st.lists(st.integers(-len(rows), len(rows) - 1), min_size=1, max_size=4))
    assert_same(batch.select(torch.tensor(chosen)), collate([rows[n] for n in chosen], **options))


@pytest.fixture
def pair(make_row):
    rows = [make_row("it2i", "Make it blue", SQUARE, [(640, 480)]), make_row("it2i", "Hi", SQUARE, [(100, 400)])]
    return [collate([row], cfg_factor=2) for row in rows]


def test_spatial_shapes_and_a_trainers_own_fields_follow_the_samples(pair):
    for batch, reward in zip(pair, (0.5, 2.0), strict=True):
        batch["rollout"] = {"reward": torch.tensor([reward]), "names": [str(reward)]}
    batch = Batch.concat(pair).repeat([1, 2]).select([2, 0, 1])
    assert batch["cond_vit"]["spatial_shapes"].tolist() == [[[16, 4]], [[7, 9]], [[16, 4]]]
    assert (batch["rollout"]["reward"].tolist(), batch["rollout"]["names"]) == ([2.0, 0.5, 2.0], ["2.0", "0.5", "2.0"])
    assert (batch.size, len(batch["input_ids"]), "kv_cache" in batch) == (3, 6, False)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda b: b["cond_vit"].update(spatial_shapes=torch.ones(2, 1, 2)), "cond_vit.spatial_shapes has 2 entries"),
        (lambda b: b.update(rope_cache=b["rope_cache"][:1]), "rope_cache has 1 entries, but needs one for each row: 2"),
        (lambda b: b.update(gen_image_mask=b["gen_image_mask"][:, 1:]), "gen_image_mask has shape"),
        (lambda b: b.update(step=3), "step must be a tensor or a list"),
    ],
)
def test_a_field_of_the_wrong_length_is_an_error(pair, spoil, message):
    spoil(pair[0])
    for operation in (lambda b: b.select([0]), lambda b: b.slice(0, 1), lambda b: b.repeat(2), lambda b: b.concat([b])):
        with pytest.raises(DataError, match=message):
            operation(pair[0])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda b: b["shared"].update(pad_id=0), "shared.pad_id differs between the batches: 0 and 258"),
        (lambda b: b["shared"].update(sigma=torch.ones(2)), "Only some of the batches have shared.sigma"),
        (lambda b: b.update(reward=[1.0]), "Only some of the batches have reward"),
        (lambda b: b.update(rope_cache=b["rope_cache"].bfloat16()), "rope_cache cannot be joined"),
        (lambda b: b.update(latents=None), "latents cannot be joined"),
        (lambda b: b.update(cond_vae_image_mask=None), "cond_vae_image_mask cannot be joined"),
    ],
)
def test_parts_that_disagree_are_not_joined(pair, spoil, message):
    spoil(pair[0])
    with pytest.raises(DataError, match=message):
        Batch.concat(pair)


@pytest.mark.parametrize("conditions", [(0, 1), (1, 0), (1, 2)])
def test_different_numbers_of_condition_images_are_never_batched(make_row, conditions):
    rows = [make_row("it2i" if count else "t2i", "Hi", SQUARE, [SQUARE] * count) for count in conditions]
    with pytest.raises(DataError, match="differ in cond_images"):
        collate(rows)
    with pytest.raises(DataError, match="cond_images differs"):
        Batch.concat(collate([row]) for row in rows)


def test_rollouts_share_no_entry_with_each_other_or_their_prompt(pair):
    before = pair[0]["cond_vae"]["latents"][0][0].clone()
    for made in (pair[0].repeat(2), Batch.concat([pair[0]] * 2)):
        made["info_list"][0]["reward"] = 1
        made["cond_vae"]["latents"][0][0].zero_()
        for other, sample in ((made, 1), (pair[0], 0)):
            assert "reward" not in other["info_list"][sample]
            assert other["cond_vae"]["latents"][sample][0].equal(before)


def test_copies_are_batches_and_arrays_can_be_shared(pair):
    for batch in pair:
        batch["shared"].update(sigmas=np.arange(3), noise=[torch.ones(2)])
    assert Batch.concat((batch.copy() | {"reward": [1]}).repeat(2) for batch in pair)["reward"] == [1] * 4
    pair[1]["shared"]["sigmas"][0] = 7
    with pytest.raises(DataError, match="sigmas differs"):
        Batch.concat(pair)


def test_wrong_calls_are_refused(make_row, pair):
    rows = [make_row("t2i", "Hi", SQUARE), make_row("t2i", "Hi", (640, 480))]
    additive = [batch | {"attention_mask": batch["attention_mask"].float().log()} for batch in pair]
    for error, message, call in [
        (DataError, "differ in width", lambda: collate(rows)),
        (DataError, "different recipes", lambda: collate([rows[0], {"id": "a clip"}])),
        (SettingsError, "cfg_factor must be 1, 2 or 3", lambda: collate(rows[:1], cfg_factor=4)),
        (SettingsError, "no option 'cfg_rate'", lambda: collate(rows[:1], cfg_rate=0.1)),
        (SettingsError, "no sample 1", lambda: pair[0].select([1])),
        (SettingsError, "not a mask", lambda: pair[0].select(torch.tensor([False]))),
        (SettingsError, "not a mask", lambda: pair[0].select(np.array([False]))),
        (SettingsError, "a list of the samples' numbers", lambda: pair[0].select(0)),
        (SettingsError, "a whole number", lambda: pair[0].repeat([True])),
        (DataError, "must be bool", lambda: Batch.concat(additive)),
        (SettingsError, "at least one sample", lambda: pair[0].slice(1, 2)),
        (SettingsError, "one for each of the 1 samples", lambda: pair[0].repeat([1, 2])),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_latents_are_scaled_draws_from_the_posterior_that_change_with_the_epoch(make_row):
    sample = make_row.sample("t2i", "A cat", SQUARE)
    (mean, logvar), row = make_row.features(sample)["vae"], make_row("t2i", "A cat", SQUARE)
    torch.testing.assert_close(collate([row], posterior="mean")["latents"][0], mean * 0.562679178327931)
    noises = [(collate([row], epoch=n)["latents"][0] / 0.562679178327931 - mean) / (logvar / 2).exp() for n in (0, 1)]
    noises = torch.stack(noises).flatten(1)
    torch.testing.assert_close(noises.cov(), torch.eye(2), atol=0.1, rtol=0)


class TinyModel:
    """Two attention layers, fed as the real model is: images and timesteps are scattered among the tokens."""

    def __init__(self):
        generator = torch.Generator().manual_seed(0)
        shapes = {"words": (313, 128), "vae": (8, 128), "vit": (768, 128), "layers": (2, 3, 128, 128)}
        self.weights = {
            name: torch.randn(shape, generator=generator) / shape[-2] ** 0.5 for name, shape in shapes.items()
        }

    def embed(self, batch, time):
        x = self.weights["words"][batch["input_ids"]] * 10
        for row in range(len(x)):
            sample = row % batch.size
            if batch["latents"] is not None:
                x[row, batch["gen_image_mask"][row]] = (
                    batch["latents"][sample].flatten(1).T @ self.weights["vae"] * time
                )
                x[row, batch["gen_timestep_scatter_index"][row]] = time
            if batch["cond_vit"] is not None:
                cells = torch.cat([latent.flatten(1).T for latent in batch["cond_vae"]["latents"][sample]])
                x[row, batch["cond_vae_image_mask"][row]] = cells @ self.weights["vae"]
                vit = {name: field[sample] for name, field in batch["cond_vit"].items()}
                patches = vit["embeds"] @ self.weights["vit"] + vit["spatial_shapes"][:, :1, None] / 10
                x[row, batch["cond_vit_image_mask"][row]] = patches.flatten(0, 1)
                x[row, batch["cond_timestep_scatter_index"][row]] = batch["cond_timestep"][sample, :, None]
        return x

    def __call__(self, x, positions, mask, rope, cache):
        """Keys and values go to their `positions` in the cache."""
        rows = torch.arange(len(x))[:, None]
        cos, sin = rope[rows, 0, positions], rope[rows, 1, positions]
        for layer, projections in enumerate(self.weights["layers"]):
            q, k, v = x @ projections[:, None]
            q, k = (t * cos + torch.cat([-t[..., 64:], t[..., :64]], -1) * sin for t in (q, k))
            keys, values = cache.setdefault(layer, torch.zeros(2, len(x), rope.shape[2], 128))
            keys[rows, positions], values[rows, positions] = k, v
            x = x + F.scaled_dot_product_attention(q, keys, values, mask[:, 0])
        return x

    def whole(self, batch, time, cache):
        return self(self.embed(batch, time), batch["position_ids"], batch["attention_mask"], batch["rope_cache"], cache)


def test_each_samples_image_in_a_ragged_batch_is_as_alone_with_and_without_a_kv_cache(make_row):
    rows = [
        make_row("it2i", "Make it blue, and put it by the window", SQUARE, [(640, 480), (33, 47)]),
        make_row("it2i", "Hi", SQUARE, [(2000, 100), (100, 400)], reasoning=REASONING),
        make_row("it2i", "", SQUARE, [(100, 400), (640, 480)]),
    ]
    model, cache = TinyModel(), {}
    batch = Batch.concat(collate(part, cfg_factor=2, kv_cache=True) for part in (rows[:1], rows[1:]))
    whole = model.whole(batch, 0.5, {})
    # A second denoising step, which computes only the timestep and the target.
    model.whole(batch, 1.0, cache)
    places = torch.stack(
        [torch.arange(start - 1, stop) for ((start, stop),) in batch["kv_cache"]["gen_spans"].tolist()] * 2
    )
    each = torch.arange(6)[:, None]
    mask = batch["attention_mask"][each, 0, places][:, None]
    cached = model(model.embed(batch, 0.5)[each, places], places, mask, batch["rope_cache"], cache)
    for sample, row in enumerate(rows):
        single = collate([row], cfg_factor=2)
        alone = model.whole(single, 0.5, {})
        torch.testing.assert_close(whole[sample::3, : alone.shape[1]], alone, atol=1e-4, rtol=0)
        torch.testing.assert_close(
            cached[sample::3, 1:].flatten(0, 1), alone[single["gen_image_mask"]], atol=1e-4, rtol=0
        )
    assert not whole[0].allclose(whole[3], atol=1e-2)


def test_each_samples_next_token_in_a_ragged_batch_is_as_alone_with_a_kv_cache(make_row):
    """The next token is <think>, so a row with that bot_task gives what is due."""
    samples = [("Describe it all.", [(640, 480)]), ("Hi", [(100, 400)]), ("What is that?", [(33, 47)])]
    model, cache = TinyModel(), {}
    batch = collate([make_row("i2t", prompt, None, images) for prompt, images in samples], kv_cache=True)
    model.whole(batch, 0, cache)
    places = batch["kv_cache"]["lengths"][:, None]
    alone = [collate([make_row("i2t", prompt, None, images, bot_task="think")]) for prompt, images in samples]
    longest = max((single["rope_cache"] for single in alone), key=lambda rope: rope.shape[2])
    rope = torch.cat([batch["rope_cache"], longest[:, :, -1:].expand(3, -1, -1, -1)], dim=2)
    cache = {layer: F.pad(entries, (0, 0, 0, 1)) for layer, entries in cache.items()}
    mask = (torch.arange(rope.shape[2]) <= places)[:, None, None]
    found = model(model.weights["words"][267].expand(3, 1, -1) * 10, places, mask, rope, cache)
    expected = torch.cat([model.whole(single, 0, {})[:, -1:] for single in alone])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
