"""Reading the plugin's pages."""

import re
from html import unescape
from urllib.parse import parse_qs, urlsplit


def text_of(reply, status=200):
    assert reply.status_code == status, reply.text[-500:]
    body = reply.text.partition("<body>")[2].rpartition("<script ")[0]
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", body)).split())


def links_in(reply, page):
    """The addresses of the links to one kind of page, each once."""
    assert reply.status_code == 200, reply.text[-500:]
    return list(dict.fromkeys(map(unescape, re.findall(rf'href="([^"?]*/{page}\?[^"]*)"', reply.text))))


def ids_in(reply):
    """The samples that a page links to, in its order."""
    return [parse_qs(urlsplit(link).query)["id"][0] for link in links_in(reply, "sample")]


def report(client, result, path="report"):
    return client.get(path, params={"dag_id": result.dag_id, "run_id": result.run_id})
