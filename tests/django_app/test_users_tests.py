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


def program(*lines):
    imports = "from django.test import utils, TestCase\nfrom rerun_ledger.django import get_ledger"
    return "\n".join(["import django; django.setup()", imports, *lines])


def test_a_shell_stays_on_the_real_ledger_and_a_script_is_told_that_it_does_not(project):
    code = program("utils.setup_test_environment()", "get_ledger().start('count', id='by-hand')")
    assert "the ledger is a temporary one" in project.python("-c", code)
    assert_untouched(project)
    project.manage("shell", "-c", code)
    assert "by-hand" in project.manage("rerun_ledger", "list")


def test_a_test_case_without_djangos_runner_leaves_nothing_in_the_real_ledger(project):
    case = "class Case(TestCase):\n    def test(self): get_ledger().start('count', id='by-a-test')"
    assert "\nOK" in project.python("-c", program(case, "import unittest; unittest.main()"))
    project.manage("migrate")
    assert "by-a-test" not in project.manage("rerun_ledger", "list")


def test_a_django_that_keeps_its_test_state_elsewhere_is_refused(project):
    renamed = "exec(inspect.getsource(utils).replace('saved_data', 'kept'), vars(utils))"
    code = program("import inspect", renamed, "utils.setup_test_environment()", "get_ledger().list()")
    assert "cannot tell whether Django" in project.python("-c", code, exits=1)
    assert_untouched(project)
