import base64
import io
import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from latentprep.upkeep import Policy
from latentprep.upkeep.cleanup import cleanup
from latentprep.upkeep.restore import rollback
from latentprep_plugins import gallery
from tests.support.clips import write_clip
from tests.support.pages import ids_in, text_of
from tests.support.project import flip_bit


def names_in(reply):
    return [sample_id.partition(".mp4")[0] for sample_id in ids_in(reply)]


def first_picture(reply):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(re.search('base64,([^"]+)', reply.text)[1]))))


def test_the_gallery_pages_through_what_was_encoded_and_opens_no_video_or_shard(project, client, here, monkeypatch):
    monkeypatch.setattr("latentprep.store.tables.ROWS_PER_GROUP", 3)
    project.add_three()
    greys = np.array([0, 60, 120, 180, 240], np.uint8)[:, None, None, None]
    write_clip(project.source / "a.mp4", np.broadcast_to(greys, (5, 32, 48, 3)).copy())
    project.add("tall", width=32, height=48)
    project.run()
    rows = project.rows()
    assert pq.read_metadata(project.store.url_of(project.versions.get().samples)).num_row_groups == 2
    shutil.rmtree(project.source)
    shutil.rmtree(project.folder / "out/shards")
    monkeypatch.setattr(gallery, "PER_PAGE", 2)

    pages = [client.get(f"{here}/gallery", params=query) for query in ({}, {"page": 2}, {"bucket": "32x48x5"})]
    assert [names_in(page) for page in pages] == [["a", "b"], ["c", "tall"], ["tall"]]
    assert "A sign reads <mark>&#34;OPEN&#34;</mark>." in pages[0].text
    for row in (rows["a.mp4@0#0"], rows["b.mp4@0#0"]):
        shapes = [f"{name} {row[f'{name}_shape']}" for name in ("vae_latent", "text_embedding", "text_embedding_2")]
        assert " ".join(shapes) in text_of(pages[0])
    strip = first_picture(pages[0])
    assert [np.median(third) for third in np.array_split(strip, 3, axis=1)] == pytest.approx([0, 120, 240], abs=5)


def test_the_gallery_shows_the_same_after_features_are_dropped(project, client, here):
    project.add_three().run()
    before = text_of(client.get(f"{here}/gallery"))
    cleanup(project.store, Policy(drop_features=True), delete=True)
    assert text_of(client.get(f"{here}/gallery")) == before


def test_the_order_follows_the_names_whatever_the_shards_do(project, client, here):
    for name in ("clip-10", "Clip-9", "clip-1"):
        project.add(name)
    project.add("clip-2", width=32, height=48)
    for caption in ("As it was.", "Edited, and so in a new shard."):
        project.caption("clip-1", caption)
        project.run()
        assert names_in(client.get(f"{here}/gallery")) == ["clip-1", "clip-2", "Clip-9", "clip-10"]


def test_a_search_goes_with_every_filter_and_names_rejected_files_too(project, client, here):
    project.add_three().add("tall", "A plain tower.", width=32, height=48)
    project.add("plain-but-short", frames=2)
    project.add("copy", "A plain copy.", seed="b")
    shutil.copytree(project.source, project.folder / "more", ignore=shutil.ignore_patterns("[!t]*"))
    sources = [{"name": "own", "source": "clips"}, {"name": "stock", "source": "more"}]
    del project.settings["source"]
    project.set(sources=sources, max_rejected=0.5, select={"holdout": ["a.*"]}).run()

    def found(**query):
        return names_in(client.get(f"{here}/gallery", params=query))

    assert found(q="PLAIN") == ["own/b", "own/copy", "own/tall", "stock/tall"]
    assert found(q="plain", bucket="32x48x5") == ["own/tall", "stock/tall"]
    assert found(q="plain", source="stock") == ["stock/tall"]
    assert found(q="plain own/", warning="duplicate") == ["own/copy"]
    assert found(split="validation") == ["own/a"]
    page = text_of(client.get(f"{here}/gallery?q=but-short"))
    assert "0 of 6 rows found" in page
    assert "was rejected own/plain-but-short.mp4: " in page


def test_a_sample_has_its_whole_caption_its_warnings_and_a_film_of_its_frames(project, client, here):
    caption = " ".join(f"word{number}" for number in range(1500))
    project.add_three().set(video={"sizes": ["48x32"], "frames": [17, 5], "fps": 24}).caption("b", caption)
    greys = np.arange(0, 255, 15, np.uint8)[:, None, None, None]
    write_clip(project.source / "b.mp4", np.broadcast_to(greys, (17, 32, 48, 3)).copy())
    project.run()
    page = client.get(f"{here}/sample", params={"id": "b.mp4@0#0"})
    assert (caption in text_of(page), caption in text_of(client.get(f"{here}/gallery"))) == (True, False)
    assert ("caption_truncated" in text_of(page), "caption_truncated" in client.get(f"{here}/sample").text) == (
        True,
        False,
    )
    assert ("steps(5," in page.text, names_in(page)) == (True, ["a", "c"])
    film = [np.median(frame) for frame in np.array_split(first_picture(page), 5, axis=1)]
    assert film == pytest.approx([0, 60, 120, 180, 240], abs=5)
    assert first_picture(client.get(f"{here}/gallery?q=b.mp4")).shape[1] < 4 * 48


@pytest.mark.parametrize("fault", ["gone", "damaged"])
def test_the_pages_do_without_their_own_tables_and_so_does_a_rollback(project, client, here, fault):
    project.add_three().run()
    project.caption("b", "A zebra.")
    project.run()
    pages = [f"{here}/gallery?q=zebra&version=2", f"{here}/changes?version=2"]
    before = [text_of(client.get(page)) for page in pages]
    for key in project.versions.get().summary.keys:
        project.store.delete([key]) if fault == "gone" else flip_bit(project.store, key, at=0.999)
    assert [text_of(client.get(page)) for page in pages] == before
    rollback(project.store, 1)
    rollback(project.store, 2)
    assert names_in(client.get(f"{here}/gallery?q=zebra")) == ["b"]
