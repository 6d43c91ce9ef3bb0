import pytest

from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import SettingsError

LEAST = "name: signs\nsource: clips\noutput: s3://datasets/signs/\n"


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "d.yaml").write_bytes(text.encode(encoding))
        return Dataset.load(tmp_path / "d.yaml")

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_three_keys_are_enough_and_paths_start_at_the_file(load, tmp_path, encoding):
    dataset = load((LEAST + "video:\n").replace("\n", "\r\n"), encoding)
    assert (dataset.source, dataset.output) == (str(tmp_path / "clips"), "s3://datasets/signs")
    video = dataset.recipe.with_defaults(dataset.video)
    assert (video.sizes, video.frames, video.fps) == (("480p",), (121, 81, 49), 24)
    assert len(dataset.recipe.sizes_named("480p")) == 121


def test_a_checkpoint_is_a_folder_if_there_is_one_and_a_hub_id_otherwise(load, tmp_path):
    assert load(LEAST + "checkpoint: owner/model").checkpoint == "owner/model"
    (tmp_path / "owner" / "model").mkdir(parents=True)
    assert load(LEAST + "checkpoint: owner/model").checkpoint == str(tmp_path / "owner" / "model")


@pytest.mark.parametrize(
    ("settings", "devices"),
    [
        ("device: {vae: cuda, qwen: cpu}", ["cuda", "cpu", "auto"]),
        ("device: {qwen: cpu}\nrunner: {gpus: 1}", ["cuda", "cpu", "cuda"]),
        ("device: {qwen: cpu}\nrunner: {kind: docker, image: x}", ["cuda", "cpu", "cuda"]),
        ("device: cuda\nrecipe: hunyuan-image-3", ["cuda", "cpu", "cpu"]),  # the last two have no weights
    ],
)
def test_each_encoder_has_its_own_device(load, settings, devices):
    dataset = load(LEAST + settings)
    assert [dataset.device_of(spec.name) for spec in dataset.recipe.encoders] == devices


@pytest.mark.parametrize(
    ("precision", "tf32"), [("auto", True), ("{umt5: float32}", True), ("float32", False), ("{vae: float32}", False)]
)
def test_wans_vae_uses_tf32_on_a_gpu_unless_its_precision_is_named(load, precision, tf32):
    dataset = load(LEAST + f"recipe: wan-2.1\nprecision: {precision}")
    vae, umt5 = dataset.recipe.encoders
    assert (dataset.precision_of(vae), dataset.uses_tf32(vae, "cuda")) == ("float32", tf32)
    assert not dataset.uses_tf32(vae, "cpu")
    assert not dataset.uses_tf32(umt5, "cuda")


def test_a_precision_map_leaves_other_encoders_at_their_own(load):
    dataset = load(LEAST + "precision: {vae: float32}")
    assert [dataset.precision_of(spec) for spec in dataset.recipe.encoders] == ["float32", "bfloat16", "float32"]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("shedule: '@daily'", "unknown key 'shedule'. Did you mean schedule"),
        ("video: {frame: [5]}", "video: unknown key 'frame'"),
        ("video: {frames: [16]}", r"16 is not 4k\+1.*13 or 17"),
        ("video: {frames: []}", "video.frames"),
        ("video: {sizes: [854x480]}", "854x480 must be multiples of 16"),
        ("video: {sizes: 1080p}", "'1080p' is not 480p, 720p"),
        ("video: {fps: 0}", "video.fps"),
        ("device: gpu", "device: use auto, cpu or cuda"),
        ("device: {clip: cpu}", "device: there is no encoder 'clip'"),
        ("device: {vae: cuda}\nrunner: {gpus: 0}", "contradicts"),
        ("device: {vae: cpu, qwen: cpu, byt5: cpu}\nrunner: {gpus: 1}", "contradicts"),
        ("precision: half", "precision: use auto"),
        ("precision: {clip: float32}", "no encoder 'clip'"),
        ("recipe: sora", "no recipe 'sora'"),
        ("schedule: nightly", "not a cron"),
        ("max_rejected: 5", "max_rejected"),
        ("name: again", "line 4: this key is given twice"),
        ("video: [", "line 4"),
        ("video: !!python/object/apply:os.getcwd []", "line 4"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_place(load, extra, message):
    with pytest.raises(SettingsError, match=f"d.yaml: .*{message}"):
        load(LEAST + extra)


@pytest.mark.parametrize(
    "text",
    [LEAST + "aws_secret: hunter2", LEAST + "token: [hunter2", LEAST.replace("datasets", "key:hunter2@datasets")],
)
def test_a_stray_secret_is_not_repeated(load, text):
    with pytest.raises(SettingsError) as caught:
        load(text)
    assert "hunter2" not in str(caught.value)
