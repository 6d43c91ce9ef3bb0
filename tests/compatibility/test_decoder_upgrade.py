"""A fix to the decoder costs only the files whose frames it changes."""

from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from latentprep.encoders.spec import feature_of
from latentprep.media.isolation import IsolatedFile
from latentprep.media.windows import Excerpt, SoundWindow
from latentprep.schema.errors import Rejected
from latentprep.schema.samples import Sample
from latentprep.sources.kinds import Clips
from latentprep.store import tables
from tests.support.clips import noise, write_clip
from tests.support.odd_clips import with_clean_aperture


@contextmanager
def earlier_release(monkeypatch):
    """Stands in for a release that measured every file whole, and knew of no treatments."""
    measure = IsolatedFile.measure
    with monkeypatch.context() as patch:
        patch.setattr(IsolatedFile, "measure", lambda file: measure(file)._replace(height=32, treatments=""))
        patch.setattr(Clips, "index_name", "probes-2")
        for module in ("sources.kinds", "pipeline.feeding", "store.features"):
            patch.setattr(f"latentprep.{module}.PROBE_REVISION", 0)
        patch.setattr("latentprep.pipeline.unchanged._digest_of_code", lambda: "earlier")
        yield


@pytest.fixture
def upgraded(project, calls, monkeypatch):
    """Three plain clips, and one whose crop leaves it in the same bucket, so that only its treatment moves its key."""
    project.add_three().add("cropped")
    with_clean_aperture(write_clip(project.source / "cropped.mp4", noise("cropped")), 48, 24)
    with earlier_release(monkeypatch):
        project.run()
    calls.take()
    return project


@pytest.mark.parametrize("request_", [{}, {"unattended": True}, {"kind": "backfill"}], ids=str)
def test_only_the_cropped_clip_is_encoded_again_and_under_a_new_key(upgraded, calls, request_):
    upgraded.run(**request_)
    assert calls.take() == {"vae": 1}
    before, after = ({each.file_name: each.features["vae"] for each in upgraded.samples(number)} for number in (1, 2))
    assert [name for name in before if before[name] != after[name]] == ["cropped.mp4"]
    upgraded.run(**request_)
    assert calls.take() == {}


def test_a_backfill_keeps_the_rows_of_files_that_have_gone_or_changed(upgraded, calls):
    upgraded.remove("a")
    (upgraded.source / "cropped.mp4").write_text("No longer a clip.")
    upgraded.set(storage_dtype="bfloat16").run(kind="backfill")
    assert (calls.take(), len(upgraded.rows())) == ({}, 4)


def test_a_backfill_stops_and_drops_no_row_if_a_file_is_now_rejected(upgraded, monkeypatch):
    def refuse(file):
        raise Rejected("hdr", "It is Dolby Vision.")

    monkeypatch.setattr(IsolatedFile, "measure", refuse)
    assert "A backfill drops no row. Refresh first." in upgraded.attempt(kind="backfill", force=True).error


def test_a_window_that_an_earlier_decoder_rejected_is_tried_again_once(project, monkeypatch):
    tried = []

    def refuse(file, window):
        tried.append(window)
        raise Rejected("unreadable", "It cannot be read.")

    project.add_three().set(max_rejected=0.9).run()
    project.add("d")
    monkeypatch.setattr(IsolatedFile, "read", refuse)
    with earlier_release(monkeypatch):
        project.run()
    for name in "bc":  # an edit, so that each run plans in full
        project.caption(name, "Edited.")
        project.run()
        assert len(tried) == 2


def test_sound_keeps_its_key_unless_the_timing_changed():
    plain, cropped, jumping = (
        feature_of("f", Excerpt("a.ts", "0", SoundWindow(0, 100, 8000, 1), treatments))
        for treatments in ("", "crop+fields", "crop+time")
    )
    assert plain == cropped != jumping


def test_a_table_without_treatments_loads(tmp_path):
    attached = {"name": "b.png", "sha256": "0", "width": 1, "height": 1}
    row = {"id": "a", "file_name": "a.png", "caption": "", "attachments": [attached]}
    pq.write_table(pa.Table.from_pylist([row], metadata={"latentprep.format": "1"}), tmp_path / "old.parquet")
    (sample,) = tables.read(Sample, tmp_path / "old.parquet", "old")
    with tables.written(Sample, [sample], 1) as path:
        (again,) = tables.read(Sample, path, "new")
    assert (again.file_treatments, again.probe_revision, again.attachments[0]["treatments"]) == ("", 0, None)
