"""The manual names only pages, sections, commands, options and variables that exist."""

import json
import re
import shlex
import tomllib
from itertools import takewhile

import pytest

from tests.docs.generated import current_text_of
from tests.docs.pages import FENCED, NOT_RUN, PAGES, ROOT, SHELLS, blocks_of, shell_lines_of

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", FENCED.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands_of(page):
    for line in shell_lines_of(page):
        if line.startswith("seshmagic "):
            words = [word.strip("[]") for word in shlex.split(line, comments=True)[1:]]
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


def test_the_generated_parts_are_current():
    assert [page.name for page in PAGES if current_text_of(page) != page.read_text()] == [], "run `make docs`"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


@each_page
def test_every_sample_of_data_parses(page):
    for language, text in blocks_of(page):
        assert language in ("", "text", "python", "json", "sql", "toml", *SHELLS)
        if parse := {"json": json.loads, "toml": tomllib.loads}.get(language):
            parse(text)


def test_every_variable_is_one_that_the_code_names():
    files = [*ROOT.glob("app/**/*.py"), *ROOT.glob("workers/**/*.py"), *ROOT.glob("tests/bench/*.py")]
    assert variables_in(PAGES) - variables_in(files) == set()


def test_every_variable_that_a_user_can_set_is_described():
    internal = {"SESHMAGIC_CLAUDE_HAD_LOGIN", "SESHMAGIC_HANDOVER", "SESHMAGIC_INVOCATION_ID"}
    assert variables_in(ROOT.glob("app/**/*.py")) - variables_in(PAGES) == internal


def variables_in(files):
    return {name for file in files for name in re.findall(r"SESHMAGIC_[A-Z_]+", file.read_text())}


def test_every_make_target_exists():
    named = {target for page in PAGES for target in re.findall(r"^make ([\w-]+)", page.read_text(), re.M)}
    assert named <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M))


@pytest.mark.parametrize("pattern", NOT_RUN)
def test_every_excuse_for_not_running_an_example_is_still_needed(pattern):
    assert any(re.match(pattern, line) for page in PAGES for line in shell_lines_of(page))
