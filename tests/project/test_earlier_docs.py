"""The examples in the first release's docs still run on today's code, and print what those pages say."""

import pytest

from support import release_1
from support.examples import run_examples, steps_of
from support.programs import require

PAGES = {name: text for name, text in release_1.pages().items() if any(steps_of(text))}


def test_the_pages_are_found():
    require(PAGES, "The history of this repository")
    assert {"README.md", "docs/quickstart.md", "docs/how-to/embed.md"} < PAGES.keys()


@pytest.mark.parametrize("name", PAGES)
def test_the_examples_still_run(name, tmp_path, request):
    run_examples(PAGES[name], tmp_path, request)
