"""The manual names only pages, sections, commands and options that exist."""

import re
import shlex
from itertools import takewhile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("skills/*/*.md"))]
FENCED = re.compile(r"^```.*?^```", re.M | re.S)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", FENCED.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands_of(page):
    for block in FENCED.findall(page.read_text()):
        for line in re.findall(r"^(?:\$ )?seshmagic (.+)", block.replace("\\\n", " "), re.M):
            words = shlex.split(line, comments=True)
            yield list(takewhile(lambda word: word not in ("--", "|", ">", "<", "&&", "||"), words))


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", FENCED.sub("", page.read_text())
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


@each_page
def test_every_command_exists_with_its_options(page, user):
    user.export(COLUMNS="300")
    for words in commands_of(page):
        shown = user.run(words[0], "--help")
        if re.search(r"^Usage: .* COMMAND \[ARGS\]", shown.out, re.M) and words[1:] and words[1][0] != "-":
            shown = user.run(*words[:2], "--help")
        assert shown.status == 0, words
        for option in (word.partition("=")[0] for word in words if word.startswith("--")):
            assert re.search(rf"{option}(?![\w-])", shown.out), words


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}
