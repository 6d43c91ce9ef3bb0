"""Follows each relative link in the README and the manual, as GitHub would."""

import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def links_of(page):
    """Gives each relative link as it is written, with the file and the anchor that it names."""
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield link, (page.parent / path).resolve() if path else page, anchor


def anchors_of(page):
    """GitHub drops a heading's punctuation, puts hyphens for its spaces, and numbers a heading that is repeated."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)
    return {f"{name}-{number}" if number else name for name, count in counts.items() for number in range(count)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading_that_exist(page):
    broken = [
        link
        for link, file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    assert set(PAGES) <= {file for _, file, _ in links_of(README)}
