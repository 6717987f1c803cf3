"""The presets are data, and their pages and the list of reasons say what the code does."""

import re
from pathlib import Path

import pytest

from rerun_ledger import ErrorKind, Reason, Status, presets
from rerun_ledger.adapters.files.policies import parse_policy

ROOT = Path(__file__).parents[2]
SHOWN = {
    "default": [presets.default(), presets.fixed(5, "10m")],
    "zoho": [presets.zoho()],
    "pabbly": [presets.pabbly(3)],
    "make": [presets.make(), presets.make(store_incomplete=True, sequential=True)],
    "flowize": [presets.flowize(3, 10, "cleanup", single_thread=True)],
    "adeptia": [presets.adeptia()],
}
# One platform's name is also a verb, so that one counts only where it is used as a name.
PLATFORM = re.compile(r"""(?i:zoho|pabbly|flowize|adeptia|presets\.make|make\.com)|["'`]make["'`:]|[a-z,] Make\b""")


@pytest.mark.parametrize("name", SHOWN)
def test_each_pages_policy_files_equal_its_presets(name):
    files = re.findall(r"```toml.*?\n(.*?)```", (ROOT / f"docs/presets/{name}.md").read_text("utf-8"), re.S)
    assert [parse_policy(text) for text in files] == SHOWN[name]


def test_every_status_reason_and_error_kind_is_documented():
    page = (ROOT / "docs/reference/reasons.md").read_text("utf-8")
    assert [word for word in (*Status, *Reason) if f"`{word}`" not in page] == []
    page = (ROOT / "docs/how-to/failures.md").read_text("utf-8")
    assert [kind for kind in ErrorKind if f"`{kind}`" not in page] == []


def test_no_source_but_the_presets_names_a_platform():
    naming = {
        path.relative_to(ROOT).as_posix()
        for layer in ("api", "adapters", "scheduler", "projections", "domain")
        for path in (ROOT / layer).rglob("*")
        if path.suffix in (".py", ".html", ".js") and PLATFORM.search(path.read_text("utf-8"))
    }
    assert naming == {"api/presets.py", "domain/policy/presets.py"}
