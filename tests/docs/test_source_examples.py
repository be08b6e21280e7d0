import pytest

from tests.docs.pages import SOURCE_PAGES, with_examples
from tests.docs.reader import follow


@pytest.mark.parametrize("page", with_examples(SOURCE_PAGES), ids=lambda page: page.name)
def test_every_example_works_as_printed(page, postgres_url):
    follow(page, postgres_url)
