"""The other recipes, through their DAGs and onto the pages."""

import pytest

from latentprep_dags.factory import build_dags
from tests.support.image_project import FIVE_TASKS, as_image_project, write_lines
from tests.support.recipes import with_recipe


def encoders_that_ran(result):
    assert result.state == "success"
    return {task.removeprefix("encode_") for task in result.in_state("success") if task.startswith("encode_")}


def test_wans_dag_has_no_quote_or_byt5_task(project, run_dag, tiny_checkpoints, client):
    with_recipe(project, "wan-2.1", tiny_checkpoints("wan-2.1"))
    result = run_dag()
    assert (encoders_that_ran(result), result.events[0][1]["rows"]) == ({"vae", "umt5"}, 3)
    assert [task for task in result.tasks if "quote" in task or "byt5" in task] == []
    page = client.get(f"datasets/{project.settings['name']}").text
    assert ("divide by latents_std" in page, "quoted text" in page) == (True, False)


@pytest.mark.parametrize(
    ("recipe", "encoders", "shown"),
    [
        ("wan-2.1-i2v", {"vae", "umt5", "condition", "clip"}, "first_frame_latent"),
        ("ltx-2", {"vae", "gemma", "audio_vae"}, "audio_text_embedding"),
        ("z-image", {"vae", "qwen"}, "text_embedding"),
    ],
)
@pytest.mark.real_models
def test_each_kind_of_recipe_has_a_task_for_each_encoder_and_a_gallery(
    project, run_dag, tiny_checkpoints, client, recipe, encoders, shown
):
    with_recipe(project, recipe, tiny_checkpoints(recipe))
    assert (encoders_that_ran(run_dag()), project.problems()) == (encoders, [])
    gallery = client.get(f"datasets/{project.settings['name']}/gallery").text
    assert (gallery.count("<img "), gallery.count(shown)) == (3, 3)


def test_the_backfill_dag_takes_a_dataset_to_image_to_video(project, run_dag, tiny_checkpoints, calls):
    project.add_three().run()
    calls.take()
    project.set(recipe="hunyuan-video-1.5-i2v", checkpoint=str(tiny_checkpoints("hunyuan-video-1.5-i2v")))
    assert (encoders_that_ran(run_dag("backfill")), calls.take()) == ({"siglip"}, {"siglip": 3})
    assert (project.problems(1), project.problems(2)) == ([], [])


def test_the_refresh_dag_mixes_all_five_image_tasks(project, run_dag, tiny_checkpoints, client):
    lines = [FIVE_TASKS[0] | {"system_prompt": "<b>bold</b>"}, *FIVE_TASKS[1:]]
    as_image_project(project, tiny_checkpoints("hunyuan-image-3"), lines)
    assert encoders_that_ran(first := run_dag()) == {"vae", "vit", "tokens"}
    assert {row["task"] for row in project.rows().values()} == {"t2t", "i2t", "t2i", "t2ti", "it2i"}
    write_lines(project, [line | {"prompt": "Edited."} for line in lines])
    assert (encoders_that_ran(run_dag()), project.problems(2)) == ({"tokens"}, [])

    here = f"datasets/{project.settings['name']}"
    assert "7 rows changed" in client.get(here).text
    assert "it2i-2cond" in client.get("report", params={"dag_id": first.dag_id, "run_id": first.run_id}).text
    edits, texts = (client.get(f"{here}/gallery", params={"bucket": b}).text for b in ("it2i-2cond-256x256", "t2t"))
    assert (edits.count("<img "), texts.count("<img "), "&lt;b&gt;bold" in texts) == (6, 0, True)
    assert ("vit.1" in edits, "input_ids" in edits) == (True, False)  # these shapes are not those of the columns


def test_an_encoder_without_weights_takes_no_gpu_worker(project, tiny_checkpoints):
    runner = {"kind": "docker", "image": "encoder", "gpus": 1, "queue": "gpu"}
    as_image_project(project, tiny_checkpoints("hunyuan-image-3")).set(runner=runner)
    dag = build_dags()[f"{project.settings['name']}_refresh"]
    tasks = [dag.get_task(f"encode_{name}") for name in ("vae", "vit", "tokens")]
    assert [(task.task_type, task.queue) for task in tasks] == [
        ("DockerEncodeOperator", "gpu"),
        *[("EncodeOperator", "default")] * 2,
    ]
