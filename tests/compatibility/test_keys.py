"""The names under which release 0.1.0 stores features: features/<fingerprint>/<input key>.safetensors.

The values were printed by that release. If one of them moves, every user encodes those features again. So a test here
may change only together with a fix that changes the tensor itself.

Each test puts empty files under the pinned names, and `plan` must then find nothing left to encode.
"""

import shutil
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.compatibility import fixed

# By recipe, encoder and `precision`.
_HUNYUAN_VIDEO = {
    "vae": {"auto": "76525e708890762f679e32f6552f2e9f", "float32": "9939e5a6a28fabac08b7563569896719"},
    "qwen": {"auto": "02ed29910a74a43caa8a0712f8029e2c", "float32": "a611da01521b1116146ba209544fceaf"},
    "byt5": {"auto": "7b9911d094dabe3f2fe60543aac9e2fd", "float32": "7b9911d094dabe3f2fe60543aac9e2fd"},
}
FINGERPRINTS = {
    "hunyuan-video-1.5": _HUNYUAN_VIDEO,
    "hunyuan-video-1.5-i2v": {
        **_HUNYUAN_VIDEO,
        "siglip": {"auto": "357af613486cf45ee7bbc4afd15ebd93", "float32": "01d9028f88ff60bc6edc20bbc18adeb1"},
    },
    "wan-2.1": {
        "vae": {"auto": "c730d4017bdc3be52815c8fc56a8d49d", "float32": "c730d4017bdc3be52815c8fc56a8d49d"},
        # These moved after the release, when the tokenizer was mended. The release's are in MISTOKENIZED_UMT5.
        "umt5": {"auto": "0eb358c91db4a10700eadfc93cbfe167", "float32": "edceb55bdd8aac4ecb6d49f2fa9f17ee"},
    },
    "hunyuan-image-3": {
        "vae": {"auto": "39f924aea5f3ee8aa672637ab161f816", "float32": "13aa22bfbd5d999b8bacb7a19f637ba3"},
        "vit": {"auto": "dbd1d7054af64ad23baf9c7c7aae1519", "float32": "dbd1d7054af64ad23baf9c7c7aae1519"},
        "tokens": {"auto": "a6b49da3ea98ae7b277891b46eef49cf", "float32": "a6b49da3ea98ae7b277891b46eef49cf"},
    },
}
MISTOKENIZED_UMT5 = {"auto": "52aa1c3cf8b4c85e2d30b731d61c1142", "float32": "3d3beffe405915ebedd5f57c83d1d47e"}

CLIP = "e0adf9bd9c5e436dc7fec61690882c54"  # a.mp4, as 5 frames of 32x16 at 24 fps
FIRST_FRAME = "2270fa62d2a31d1f17b0ef90d4c03a46"
CAPTION = "ced297c2ee8792fed6d04a18f9550bae"  # It reads "OK".
QUOTED = "d630c70e75919d1c4b7f3aa2d49ff848"
TARGET_IMAGE = "a2cb465d39da9179d2d5054a82e3b631"  # wide.png, in HunyuanImage-3's bucket

# For each recipe, one input that gives all its encoders work, and its keys by encoder.
ONE_INPUT = {
    "hunyuan-video-1.5": {"vae": [CLIP], "qwen": [CAPTION], "byt5": [QUOTED]},
    "hunyuan-video-1.5-i2v": {"vae": [CLIP], "qwen": [CAPTION], "byt5": [QUOTED], "siglip": [FIRST_FRAME]},
    "wan-2.1": {"vae": [CLIP], "umt5": [CAPTION]},
    "hunyuan-image-3": {
        "vae": [TARGET_IMAGE, "e94bdf324ca5ecb5aedbcd51d24e98c8"],
        "vit": ["f41b0e8099151917e1d24889a6deac74"],
        "tokens": ["f99a952f249c0735474f5535d2bafdf5"],
    },
}


def with_input(folder, recipe, given, **settings):
    """Write a dataset whose only input is a clip's name, or a line of HunyuanImage-3's manifest."""
    file = fixed.write_dataset(folder, recipe, **settings)
    if isinstance(given, dict):
        fixed.add_lines(folder, [given])
    else:
        for suffix in ("mp4", "txt"):
            shutil.copy(fixed.CLIPS / f"{given}.{suffix}", folder / "clips")
    return file


def store_features(file, fingerprint, keys):
    folder = file.parent / "out" / "features" / fingerprint
    folder.mkdir(parents=True, exist_ok=True)
    for key in keys:
        (folder / f"{key}.safetensors").touch()


def assert_needs_exactly(file, recipe, keys, precision="auto"):
    for encoder, inputs in keys.items():
        store_features(file, FINGERPRINTS[recipe][encoder][precision], inputs)
    planned = fixed.report("plan", file)
    assert planned["encoded"] == dict.fromkeys(FINGERPRINTS[recipe], 0), "A stored name has moved."
    assert planned["reused"] == {encoder: len(keys.get(encoder, [])) for encoder in FINGERPRINTS[recipe]}


@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize("recipe", FINGERPRINTS)
def test_each_recipe_keeps_its_fingerprints_and_its_inputs_keep_their_keys(tmp_path, recipe, precision):
    given = fixed.IMAGE_LINES[2] if recipe == "hunyuan-image-3" else "a"
    file = with_input(tmp_path, recipe, given, precision=precision)
    assert_needs_exactly(file, recipe, ONE_INPUT[recipe], precision)


def test_a_later_window_and_its_first_frame_keep_their_keys(tmp_path):
    recipe, video = "hunyuan-video-1.5-i2v", {"sizes": ["32x16"], "frames": [5], "fps": 48, "clips": "all"}
    windows = {
        "vae": ["135b2e7fd0414898b387343ced7a0dc4", "239b5b61874f5f67c530645356510b7a"],
        "siglip": [FIRST_FRAME, "c97383719e575884329e4a1ef4e95412"],
    }
    assert_needs_exactly(with_input(tmp_path, recipe, "a", video=video), recipe, ONE_INPUT[recipe] | windows)


def test_a_clip_at_the_default_size_and_rate_and_a_chinese_caption_keep_their_keys(tmp_path):
    recipe = "hunyuan-video-1.5"
    keys = {"vae": ["d263496bda3a3662b4c7e50c92a81999"], "qwen": ["3640213637d4e3b40c89173717844f86"]}
    assert_needs_exactly(with_input(tmp_path, recipe, "b", video={"frames": [5]}), recipe, keys)


def test_a_still_keeps_its_key(tmp_path):
    recipe, still = "hunyuan-video-1.5-i2v", "e24d18e4d16524e20f8b25aabc8fdf90"
    file = fixed.write_dataset(tmp_path, recipe)
    shutil.copy(fixed.IMAGES / "wide.png", tmp_path / "clips")
    (tmp_path / "clips" / "wide.txt").write_text("A still.")
    keys = {"vae": [still], "siglip": [still], "qwen": ["629bdca6c6572f660295701a7331375a"]}
    assert_needs_exactly(file, recipe, keys)


@pytest.mark.parametrize(
    ("line", "keys"),
    [
        (fixed.IMAGE_LINES[0], {"tokens": ["5fbf1d5ad76da2fb48c750f94ebe69cf"]}),
        (fixed.IMAGE_LINES[1], {"vae": [TARGET_IMAGE], "tokens": ["19774bd5a0aa01587105c2a2126f52f3"]}),
    ],
    ids=["t2t", "t2i"],
)
def test_a_line_of_hunyuan_image_3_keeps_its_keys(tmp_path, line, keys):
    assert_needs_exactly(with_input(tmp_path, "hunyuan-image-3", line), "hunyuan-image-3", keys)


def test_an_imported_tensor_keeps_its_key(tmp_path):
    file = fixed.write_dataset(tmp_path, "wan-2.1")
    row = {"id": "a"}
    for column, shape, count in [("vae_latent", [16, 1, 2, 4], 128), ("text_embedding", [2, 48], 96)]:
        values = struct.pack(f"<{count}f", *range(count))
        row |= {f"{column}_bytes": values, f"{column}_shape": shape, f"{column}_dtype": "float32"}
    row |= {"file_name": "a.mp4", "caption": "A clip.", "media_type": "video"}
    row |= {"width": 32, "height": 16, "num_frames": 1, "duration_sec": 1 / 24, "fps": 24.0}
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "clips" / "data.parquet")
    fixed.command("backfill", file)
    assert {f"{path.parent.name}/{path.name}" for path in tmp_path.glob("out/features/*/*")} == {
        "imported/c38ff51027bfcd2e21140a7af3050941.safetensors",
        "imported/b8726492a33c1391d098827cdf3c7c99.safetensors",
    }


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_umt5_embeddings_from_the_releases_faulty_tokenizer_are_not_reused(tmp_path, precision):
    file = with_input(tmp_path, "wan-2.1", "a", precision=precision)
    store_features(file, MISTOKENIZED_UMT5[precision], [CAPTION])
    assert fixed.report("plan", file)["encoded"]["umt5"] == 1
