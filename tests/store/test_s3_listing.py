"""Listing several prefixes of a bucket at once gives each key once."""

from collections import Counter

import boto3
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentprep.store import s3_listing
from latentprep.store.locations import open_backend


class Pages:
    """ListObjectsV2 as AWS documents it, with small pages."""

    def __init__(self, keys, size):
        self.keys, self.size, self.asked = sorted(keys), size, []

    def __call__(self, **query):
        self.asked.append(query)
        prefix, names = query["Prefix"], {}
        for key in self.keys:
            if key.startswith(prefix):
                first, slash, _ = key.removeprefix(prefix).partition("/")
                is_folder = bool(slash) and "Delimiter" in query
                names[prefix + first + slash if is_folder else key] = is_folder
        after = query.get("ContinuationToken", "")
        rest = [name for name in names if name > after]
        page = rest[: self.size]
        return {
            "Contents": [{"Key": name} for name in page if not names[name]],
            "CommonPrefixes": [{"Prefix": name} for name in page if names[name]],
            "IsTruncated": len(rest) > self.size,
            "NextContinuationToken": page[-1] if page else "",
        }


def listed(pages, prefix="", may_split=True):
    return Counter(item["Key"] for item in s3_listing.objects_under(pages, prefix, may_split))


@given(st.sets(st.text("ab/.é", min_size=1, max_size=6), min_size=40), st.integers(1, 3), st.sampled_from(["", "a/"]))
def test_every_key_comes_once_whatever_the_folders(names, size, prefix):
    keys = [prefix + name for name in names]
    assert listed(Pages({*keys, *(["a", "a0"] if prefix else [])}, size), prefix) == Counter(keys)


@pytest.mark.parametrize("layout", ["{:03}/{}", "videos/2026/{:03}/{}"])
def test_a_long_listing_runs_under_many_prefixes_for_few_more_requests(layout):
    pages = Pages([layout.format(folder, file) for folder in range(200) for file in range(10)], 20)
    assert len(listed(pages)) == 2000
    assert len({query["Prefix"] for query in pages.asked if "Delimiter" not in query}) == 1 + 20
    assert len(pages.asked) <= 100 + 8 + 12


def test_a_long_listing_without_folders_goes_on_where_it_was():
    pages = Pages([f"{number:03}" for number in range(500)], 10)
    assert (len(listed(pages)), len(pages.asked)) == (500, 50 + 1)


@pytest.mark.parametrize(("count", "may_split"), [(80, True), (500, False)])
def test_a_short_listing_or_an_express_bucket_is_listed_in_turn(count, may_split):
    pages = Pages([f"{number:03}/a" for number in range(count)], 10)
    assert (len(listed(pages, may_split=may_split)), len(pages.asked)) == (count, count / 10)


@pytest.mark.parametrize("threads", [2, 4, 16])
def test_a_real_server_gives_what_boto3_reads_from_it(bucket, monkeypatch, threads):
    store, client = open_backend(f"{bucket}/raw"), boto3.Session().client("s3")
    store.write("a.txt", b"")
    for folder in ("a", "a b", "a+b", "a-1", "a-10", "é&<", "z%2F"):
        for name in (" 1 ", "2+2", "字/3"):
            store.write(f"{folder}/{name}", name.encode())
    expected = [
        (item["Key"], item["Size"], item["LastModified"].timestamp(), item["ETag"])
        for item in client.list_objects_v2(Bucket=bucket[5:])["Contents"]
    ]
    monkeypatch.setattr(s3_listing, "_PAGES_IN_TURN", 1)
    monkeypatch.setattr(s3_listing, "THREADS", threads)
    store._client.meta.events.register(
        "provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=2)
    )
    found = [(f"raw/{entry.key}", entry.size, entry.modified, entry.stamp.split(":")[2]) for entry in store.list()]
    assert (sorted(found), len(found)) == (sorted(expected), 22)
