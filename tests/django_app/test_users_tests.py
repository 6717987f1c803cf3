"""A project's own tests pass under each runner, and none reaches its real database."""

import pytest


def assert_untouched(project):
    assert not list((project.folder / "tmp").glob("rerun-ledger-*"))
    if project.url.startswith("sqlite"):
        assert not list(project.folder.glob("*.db*"))
    else:
        assert project.sql("SELECT relname FROM pg_class WHERE starts_with(relname, 'rerun_')") == []


@pytest.fixture(autouse=True)
def own_temporary_folder(project):
    (project.folder / "tmp").mkdir()
    project.environment["TMPDIR"] = str(project.folder / "tmp")


@pytest.mark.parametrize("options", [["--shuffle=1"], ["--parallel=2"]], ids=str)
def test_djangos_runner(project, options):
    assert "\nOK\n" in project.manage("test", "orders", "probe.cases", *options)
    assert_untouched(project)


def test_pytest_django(project):
    assert "7 passed" in project.python("-m", "pytest", "--import-mode=importlib", "probe/pytest_cases.py")
    assert_untouched(project)


def test_a_use_while_the_apps_load_is_refused(project):
    with (project.folder / "probe/flows.py").open("a") as file:
        file.write("ledger.start('count')\n")
    assert "cannot be used while Django loads its apps" in project.manage("test", "orders", exits=1)
    assert_untouched(project)
