import json
import shutil

import pytest

from latentprep.schema.errors import SettingsError
from tests.support import hub


def test_a_hub_id_downloads_only_what_is_needed_and_agrees_with_its_folder(project, monkeypatch):
    folder = project.add_three().own_checkpoint()
    (folder / "transformer").mkdir()
    (folder / "transformer" / "diffusion_pytorch_model.safetensors").write_text("17 GB")
    with hub.serve(folder) as (endpoint, downloads):
        hub.use(monkeypatch, endpoint, project.folder / "hub-cache")

        def weights_fetched_by(command):
            done = project.cli(command, project.file, "--json")
            assert json.loads(done.stdout)["rows"] == 3, done.stderr
            return sorted(name.partition("/")[0] for name in downloads if name.endswith(".safetensors"))

        project.set(checkpoint="owner/model")
        assert weights_fetched_by("plan") == []
        assert weights_fetched_by("run") == ["text_encoder", "text_encoder_2", "vae"]
        refused = project.set(checkpoint="owner/typo").cli("plan", project.file)
    assert (refused.returncode, "owner/typo is not a folder" in refused.stderr) == (2, True)
    assert project.versions.get().made_with.checkpoint_commit == hub.COMMIT
    assert not project.set(checkpoint=str(folder)).run().changed


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda folder: shutil.rmtree(folder / "tokenizer_2"), r"has no tokenizer_2/\*"),
        (lambda f: (f / "text_encoder/model.safetensors").rename(f / "text_encoder/model.bin"), "safetensors"),
        (lambda folder: (folder / "tokenizer/tokenizer.json").unlink(), "tokenizer has no vocabulary"),
        (lambda folder: (folder / "vae/config.json").write_text("{}"), "has no 'latent_channels'"),
        (lambda folder: (folder / "text_encoder/model.safetensors").write_text("cut"), "qwen cannot be loaded"),
    ],
)
def test_an_unusable_checkpoint_is_a_bad_setting(project, damage, message):
    damage(project.add_three().own_checkpoint())
    with pytest.raises(SettingsError, match=message):
        project.run()
