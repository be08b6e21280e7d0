"""The examples on every page but the source's. There are two such files, so that two cores share them."""

import pytest

from tests.docs.pages import PAGES, SOURCE_PAGES, with_examples
from tests.docs.reader import follow

FIRST_READ = ("README.md", "team.md", "syntropic137.md", "audit.md", "runs.md")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[] if page.name in FIRST_READ else pytest.mark.long)
        for page in with_examples(page for page in PAGES if page not in SOURCE_PAGES)
    ],
)
def test_every_example_works_as_printed(page, postgres_url):
    follow(page, postgres_url)
