"""The manual's links lead somewhere, and its examples of messages give the rows that they show."""

import json
import re
import tomllib
from pathlib import Path

import pytest

from tests.edge.input.feeding import START, Planned

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
EXAMPLE = re.compile(r"(?:```toml\n([^`]*)```\s+)?```text\n(0\.0 [^`]*)```")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [each for each in links if not leads_somewhere(each, page)] == []


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_pages_that_messages_and_comments_name_exist():
    named = {
        link
        for folder in ("edge", "export", "train", "examples", "benchmarks")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".py", ".toml", ".html", ".conf", ".service")
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", file.read_text(encoding="utf-8"))
    }
    assert named
    assert [each for each in named if not leads_somewhere(each, ROOT / "README.md")] == []


@pytest.mark.parametrize("name", ["joining.md", "payloads.md"])
def test_the_messages_shown_give_the_rows_shown(name):
    examples = EXAMPLE.findall((ROOT / "docs" / name).read_text(encoding="utf-8"))
    assert examples
    for config, text in examples:
        site, shown = Planned(**tomllib.loads(config).get("input", {})), []
        for first, topic, payload in (line.split(maxsplit=2) for line in text.splitlines()):
            if first == "=>":
                shown.append((topic, json.loads(payload)))
            else:
                site.send(topic, payload, after=START + float(first) - site.now)
        site.rows()
        assert [(row.source, row.values) for row in site.out] == shown, text
