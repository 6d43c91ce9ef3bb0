"""One contract for every backend."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from latentprep.schema.errors import Missing, SettingsError
from latentprep.store.backend import Overlay
from latentprep.store.locations import open_backend


@pytest.fixture(params=["local", "overlay", "moto", pytest.param("minio", marks=pytest.mark.services)])
def backend(request, tmp_path, new_bucket):
    if request.param in ("moto", "minio"):
        root = new_bucket(request.param)
        open_backend(f"{root}/data-sibling").write("a/other", b"not ours")
        return open_backend(f"{root}/data/")
    local = open_backend(str(tmp_path / "data"))
    return Overlay(local) if request.param == "overlay" else local


def test_what_is_written_is_read(backend, tmp_path):
    key = "a/ü ber+%20.bin"
    backend.write(key, b"first")
    backend.write(key, b"second")
    backend.download(key, tmp_path / "copy")
    backend.upload("b", tmp_path / "copy")
    with backend.local_file("b") as path:
        assert backend.read(key) == path.read_bytes() == b"second"


def test_a_range_is_cut_at_the_end(backend):
    backend.write("a", b"0123456789")
    assert [backend.read_range("a", start, 3) for start in (0, 4, 8, 10, 99)] == [b"012", b"456", b"89", b"", b""]
    with pytest.raises(Missing):
        backend.read_range("nothing", 0, 1)


def test_an_absent_key_is_missing(backend, tmp_path):
    assert backend.stat("nothing") is None
    assert list(backend.list()) == []
    with pytest.raises(Missing):
        backend.read("nothing")
    with pytest.raises(Missing):
        backend.download("nothing", tmp_path / "copy")


def test_create_has_one_winner_and_keeps_its_content(backend):
    # Neither an overlay nor moto is safe across threads.
    threads = 8 if backend.url.startswith("/") and not isinstance(backend, Overlay) else 1
    with ThreadPoolExecutor(threads) as pool:
        won = list(pool.map(lambda n: backend.create("versions/1", bytes([n]) * 1000), range(8)))
    assert won.count(True) == 1
    assert backend.read("versions/1") == bytes([won.index(True)]) * 1000


def test_listing_stays_in_its_folder_and_agrees_with_stat(backend):
    for key in ("a/1", "a/b/2", "ab/3"):
        backend.write(key, key.encode())
    listed = sorted(backend.list("a/"))
    assert [(entry.key, entry.size) for entry in listed] == [("a/1", 3), ("a/b/2", 5)]
    assert listed[0].stamp == backend.stat("a/1").stamp
    backend.write("a/1", b"new")
    assert listed[0].stamp != backend.stat("a/1").stamp


def test_delete_removes_only_what_it_names(backend):
    backend.write("a", b"")
    backend.write("b", b"")
    backend.delete(["a", "never-there"])
    assert [entry.key for entry in backend.list()] == ["b"]


def test_a_missing_bucket_is_a_bad_setting(bucket):
    with pytest.raises(SettingsError, match="does not exist"):
        list(open_backend(f"{bucket}x/prefix").list())


@pytest.mark.services
def test_minio_lists_and_deletes_past_one_page_and_has_one_winner(new_bucket):
    backend = open_backend(new_bucket("minio"))
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda n: backend.create(f"k/{n // 2}", b""), range(2 * 1005))) == 1005
    keys = [entry.key for entry in backend.list("k/")]
    assert len(set(keys)) == 1005
    backend.delete(keys)
    assert list(backend.list()) == []


@pytest.mark.services
def test_a_wrong_secret_is_a_bad_setting_and_is_not_shown(new_bucket, monkeypatch):
    root = new_bucket("minio")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    with pytest.raises(SettingsError, match="refused") as caught:
        open_backend(root).read("a")
    assert "wrong-secret" not in str(caught.value)


def test_each_folder_is_listed_once_under_its_own_name(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real" / "a").write_text("a")
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "real" / "loop").symlink_to("..")
    (tmp_path / "broken").symlink_to("nowhere")
    assert sorted(entry.key for entry in open_backend(str(tmp_path)).list()) == ["broken", "real/a"]
