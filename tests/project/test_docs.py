"""Every example in the README and docs/ runs, and prints what the page says it prints."""

import re
from pathlib import Path

import pytest

import rerun_ledger
from support.examples import BLOCK, run_examples, steps_of

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if any(steps_of(page.read_text()))], ids=name_of)
def test_the_examples_run(page, tmp_path, request):
    run_examples(page.read_text(), tmp_path, request)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_named_tests_exist(page):
    prose = BLOCK.sub("", page.read_text())
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", prose) if f"def {name}(" not in tests] == []


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/architecture.md").read_text())
    assert named and [path for path in named if not (ROOT / path).exists()] == []


def test_the_api_reference_names_everything_public():
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", (ROOT / "docs/reference/api.md").read_text()))))
    methods = {name for name in dir(rerun_ledger.Ledger) if not name.startswith("_")}
    assert {*rerun_ledger.__all__, *methods} - named == set()
