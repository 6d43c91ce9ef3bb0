"""Lists a large S3 prefix quickly: several parts of it at once, and with a quick reading of each page."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from datetime import datetime
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from latentprep.store.backend import THREADS

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

Page = dict[str, Any]
Object = dict[str, Any]
Ask = Callable[..., Page]  # ListObjectsV2 on one bucket

# Each prefix ends in a page that is partly empty, so a listing is split up only once it has proved long.
_PAGES_IN_TURN = 8
_DEEPEST, _PAGES_OF_FOLDERS = 3, 20  # how far the search for folders goes


def objects_under(ask: Ask, prefix: str, may_split: bool) -> Iterator[Object]:
    """Gives each object once, in no promised order.

    It splits by prefixes, and never by StartAfter: given a folder's name there, MinIO can end a listing early.
    """
    pages, seen = _pages(ask, Prefix=prefix), set[str]()
    for page in islice(pages, _PAGES_IN_TURN):
        seen.update(item["Key"] for item in page.get("Contents", ()))
        yield from page.get("Contents", ())
        if not page.get("IsTruncated"):
            return
    with ThreadPoolExecutor(THREADS) as pool:
        parts, others = _split(pool, ask, prefix) if may_split else ([prefix], [])
        if len(parts) == 1:
            yield from (item for page in pages for item in page.get("Contents", ()))
        else:
            yield from (item for item in chain(others, _side_by_side(pool, ask, parts)) if item["Key"] not in seen)


def _pages(ask: Ask, **query: str) -> Iterator[Page]:
    yield (page := ask(**query))
    while page.get("IsTruncated"):
        yield (page := ask(**query, ContinuationToken=page["NextContinuationToken"]))


def _split(pool: ThreadPoolExecutor, ask: Ask, prefix: str) -> tuple[list[str], list[Object]]:
    """Gives prefixes that do not overlap, and the objects that are under none of them."""
    whole, folders, objects = list[str](), [prefix], list[Object]()
    for _ in range(_DEEPEST):
        if len(whole) + len(folders) >= THREADS:
            break
        above, folders = folders, []
        for folder, inside in zip(above, pool.map(partial(_children, ask), above), strict=True):
            if inside is None:
                whole.append(folder)
            else:
                folders += inside[0]
                objects += inside[1]
    parts = set(whole + folders)
    # Many small folders would cost a request each, so those that begin alike are listed together.
    for length in range(len(prefix), max(map(len, parts), default=0)):
        if len(beginnings := {part[:length] for part in parts}) >= THREADS:
            parts = beginnings
            break
    covered = tuple(parts)
    return sorted(parts), [item for item in objects if not item["Key"].startswith(covered)]


def _children(ask: Ask, folder: str) -> tuple[list[str], list[Object]] | None:
    """Gives the folders and the objects that are directly in a folder, or None if there are too many."""
    folders, objects = list[str](), list[Object]()
    for page in islice(_pages(ask, Prefix=folder, Delimiter="/"), _PAGES_OF_FOLDERS):
        folders += [each["Prefix"] for each in page.get("CommonPrefixes", ())]
        objects += page.get("Contents", ())
        if not page.get("IsTruncated"):
            return folders, objects
        if len(objects) > len(folders):
            break
    return None


def _side_by_side(pool: ThreadPoolExecutor, ask: Ask, prefixes: list[str]) -> Iterator[Object]:
    """Keeps one page in flight for each of several prefixes."""
    waiting = (_pages(ask, Prefix=prefix) for prefix in prefixes)
    asked = {pool.submit(next, pages, None): pages for pages in islice(waiting, THREADS)}
    while asked:
        for answered in wait(asked, return_when=FIRST_COMPLETED).done:
            pages, page = asked.pop(answered), answered.result()
            if following := pages if page else next(waiting, None):
                asked[pool.submit(next, following, None)] = following
            yield from page.get("Contents", ()) if page else ()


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
