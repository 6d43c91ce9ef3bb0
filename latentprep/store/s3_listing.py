"""Lists a large S3 prefix quickly: several ranges of its keys at once, and with a quick reading of each page."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from datetime import datetime
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from latentprep.store.backend import THREADS

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

Page = dict[str, Any]
Ask = Callable[..., Page]  # ListObjectsV2 on one bucket

# Each range ends in a page that is partly wasted, so a listing is cut up only once it has proved long.
_PAGES_IN_TURN = 8
_DEEPEST, _PAGES_OF_FOLDERS = 3, 20  # how far the search for places to cut at goes


def objects_under(ask: Ask, prefix: str, is_ordered: bool) -> Iterator[dict[str, Any]]:
    """Gives each object once, in no promised order. Only a bucket that lists its keys in order can be cut up."""
    page, pages = ask(Prefix=prefix), 1
    while page.get("IsTruncated") and not (is_ordered and pages >= _PAGES_IN_TURN and page.get("Contents")):
        yield from page.get("Contents", ())
        page, pages = ask(Prefix=prefix, ContinuationToken=page["NextContinuationToken"]), pages + 1
    yield from page.get("Contents", ())
    if page.get("IsTruncated"):
        with ThreadPoolExecutor(THREADS) as pool:
            reached = page["Contents"][-1]["Key"]
            yield from _ranges(pool, ask, prefix, [reached, *_cuts(pool, ask, prefix, reached)])


def _cuts(pool: ThreadPoolExecutor, ask: Ask, prefix: str, after: str) -> list[str]:
    """Picks evenly among the folders that come after a key, and looks further down while there are few."""
    level, found = [prefix], list[str]()
    for _ in range(_DEEPEST):
        level = [each for inside in pool.map(lambda folder: _folders_in(ask, folder), level) for each in inside]
        level = [folder for folder in level if folder > after or after.startswith(folder)]
        found += [folder for folder in level if folder > after]
        if len(found) >= THREADS:
            break
    found.sort()
    return sorted({found[len(found) * part // THREADS] for part in range(1, THREADS)}) if found else []


def _folders_in(ask: Ask, prefix: str) -> list[str]:
    folders, further = [], dict[str, str]()
    for _ in range(_PAGES_OF_FOLDERS):
        page = ask(Prefix=prefix, Delimiter="/", **further)
        folders += [each["Prefix"] for each in page.get("CommonPrefixes", ())]
        if not page.get("IsTruncated") or not page.get("CommonPrefixes"):
            break
        further = {"ContinuationToken": page["NextContinuationToken"]}
    return folders


def _ranges(pool: ThreadPoolExecutor, ask: Ask, prefix: str, starts: list[str]) -> Iterator[dict[str, Any]]:
    """Each range is the keys after its start, up to and with the next start. One page of each is in flight."""
    ends = [*starts[1:], None]
    asked = {pool.submit(ask, Prefix=prefix, StartAfter=start): end for start, end in zip(starts, ends, strict=True)}
    while asked:
        for answered in wait(asked, return_when=FIRST_COMPLETED).done:
            end, page = asked.pop(answered), answered.result()
            listed = page.get("Contents", ())
            inside = [item for item in listed if end is None or item["Key"] <= end]
            if page.get("IsTruncated") and len(inside) == len(listed):
                asked[pool.submit(ask, Prefix=prefix, ContinuationToken=page["NextContinuationToken"])] = end
            yield from inside


def read_pages_quickly(client: "S3Client") -> None:
    """botocore's general parser takes most of a listing's time, so a page's objects are read before it sees them."""
    client.meta.events.register("before-parse.s3.ListObjectsV2", _take_contents, unique_id="latentprep-listing")


def _take_contents(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    try:
        page = ElementTree.fromstring(response_dict["body"])
        namespace = page.tag[: page.tag.find("}") + 1]
        contents, key, size, modified, etag = (
            namespace + tag for tag in ("Contents", "Key", "Size", "LastModified", "ETag")
        )
        objects = [
            {
                "Key": item.findtext(key, ""),
                "Size": int(item.findtext(size, "")),
                "LastModified": datetime.fromisoformat(item.findtext(modified, "")),
                "ETag": item.findtext(etag, ""),
            }
            for item in page.findall(contents)
        ]
    except (ElementTree.ParseError, ValueError):
        return  # botocore reads the page, or says what is wrong with it
    if objects:
        customized_response_dict["Contents"] = objects
        page[:] = [child for child in page if child.tag != contents]
        response_dict["body"] = ElementTree.tostring(page)
