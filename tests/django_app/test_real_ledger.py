"""The ledger in a project's own database."""

import json

import pytest

from rerun_ledger import Ledger
from support.recipients import SECRET, Webhook
from support.servers import free_port


def add_to_flows(project, code):
    with (project.folder / "probe/flows.py").open("a") as file:
        file.write(f"\n{code}\n")


def test_starts_and_signals_follow_djangos_transactions(project):
    project.manage("migrate")
    project.play("transactions", "manual_transactions", "a_large_batch", "code_from_import_time", "forks")
    with Ledger(project.url, read_only=True) as ledger:
        assert ledger.get("s-1").status == "succeeded" and ledger.verify().ok


def test_a_new_flow_can_be_started_in_a_process_s_first_transaction(project):
    project.manage("migrate")
    add_to_flows(project, "newcomer = Flow('newcomer')\nnewcomer.step(lambda ctx: 1, name='one')")
    project.play("first_use_inside_a_transaction")


def test_on_sqlite_a_transaction_that_reads_first_is_not_failed_by_a_worker(sqlite_project):
    sqlite_project.manage("migrate")
    sqlite_project.play("read_then_write_beside_a_worker")


def test_only_a_worker_records_a_change_to_a_flow(sqlite_project):
    sqlite_project.manage("migrate")
    add_to_flows(sqlite_project, "count.step(lambda ctx: 1, name='added')")
    sqlite_project.manage("migrate")
    assert sqlite_project.play("count_steps") == "2\n"
    sqlite_project.manage("rerun_ledger", "worker", "--drain", "--by", "deployer")
    with Ledger(sqlite_project.url, read_only=True) as ledger:
        assert len(ledger.flow("count").definition.steps) == 3 and ledger.flow_history("count")[-1].by == "deployer"


def test_a_celery_engine_can_be_made_at_import_time(sqlite_project):
    imports = "from celery import Celery\nfrom rerun_ledger.celery import CeleryEngine"
    add_to_flows(sqlite_project, f"{imports}\nengine = CeleryEngine(ledger, Celery(broker='memory://'))")
    sqlite_project.manage("migrate")
    sqlite_project.play("a_turn_of_celerys")


def test_a_ledger_moves_to_a_new_database_before_its_first_migrate(sqlite_project, postgres, tmp_path):
    new, export = type(sqlite_project)(tmp_path / "new", postgres), tmp_path / "log.jsonl"
    sqlite_project.manage("migrate")
    sqlite_project.manage("rerun_ledger", "start", "count", "--id", "moved")
    sqlite_project.manage("rerun_ledger", "export", export)
    new.manage("rerun_ledger", "import", export)
    new.manage("migrate")
    assert "moved" in new.manage("rerun_ledger", "list")


def test_loading_the_project_needs_no_database(postgres_project):
    postgres_project.set(DATABASE={"PORT": free_port()})
    assert "no issues" in postgres_project.manage("check")
    assert "Cannot reach postgresql://127.0.0.1" in postgres_project.manage("rerun_ledger", "list", exits=4)
    assert postgres_project.play("health").endswith("503\n")


def test_migrate_dumpdata_and_flush(project):
    project.manage("migrate")
    project.manage("rerun_ledger", "start", "count", "--id", "kept", "--settings=probe.settings")
    project.manage("makemigrations", "--check")
    project.manage("dumpdata", "--all", "--natural-foreign", "-o", "dump.json")
    dumped = json.loads((project.folder / "dump.json").read_text())
    assert {"audit", "operate", "administer"} < {each["fields"].get("codename") for each in dumped}
    assert "keeps its executions" in project.manage("flush", "--noinput")
    assert "kept" in project.manage("rerun_ledger", "list")


@pytest.mark.parametrize("pooled", [True, False])
def test_the_databases_options_apply(postgres_project, postgres, pooled):
    project, role = postgres_project, f"{postgres_project.name}_owner"
    postgres.ask(f"CREATE ROLE {role}")
    project.sql(f"CREATE SCHEMA shop AUTHORIZATION {role}")
    options = {"options": "-c search_path=shop", "assume_role": role, "server_side_binding": True, "isolation_level": 3}
    pool = {"options": f"-c search_path=shop -c role={role}", "pool": True}
    project.set(DATABASE={"OPTIONS": pool if pooled else options})
    project.manage("migrate")
    project.play("transactions")
    assert project.sql("SELECT schemaname, tableowner FROM pg_tables WHERE tablename = 'rerun_events'") == [
        ("shop", role)
    ]


def test_a_schema_and_a_key_apply_to_the_commands_too(postgres_project):
    project = postgres_project
    with (project.folder / "probe/settings.py").open("a") as file:
        file.write("RERUN_LEDGER = {'SCHEMA': 'ledger', 'KEYS': [bytes(32)]}")
    project.manage("migrate")
    project.play("transactions")
    assert json.loads(project.manage("rerun_ledger", "show", "s-2", "--json"))["input"] == "second"
    with Ledger(project.url, schema="ledger", read_only=True) as keyless:
        assert keyless.get("s-2").encrypted


def test_the_commands_check_inputs_and_keep_to_the_projects_ledger(sqlite_project):
    project = sqlite_project
    project.environment["RERUN_LEDGER_DB"] = "elsewhere.db"
    project.manage("migrate")
    assert "int" in project.manage("rerun_ledger", "start", "typed", '"five"', exits=2)
    assert "For --db, use `rerun-ledger`" in project.manage("rerun_ledger", "list", "--db", "x.db", exits=2)
    assert "Put LEASE" in project.manage("rerun_ledger", "worker", "--lease=5", exits=2)


def test_the_workers_processes_send_alerts_to_the_settings_urls(sqlite_project):
    with Webhook() as hook:
        sqlite_project.set(RERUN_LEDGER={"SECRET_ALERT_URLS": [hook.url]})
        sqlite_project.manage("migrate")
        sqlite_project.manage("rerun_ledger", "start", "fulfil", "{}")
        assert SECRET not in sqlite_project.manage("rerun_ledger", "worker", "--drain", "--processes=2")
    assert hook.titles == ["1 failed"]
    report = "from django.views.debug import SafeExceptionReporterFilter as F; print(F().get_safe_settings())"
    assert SECRET not in sqlite_project.python("-c", report)


@pytest.mark.parametrize(
    ("setting", "message"),
    [({"SHEMA": "x"}, "Did you mean 'SCHEMA'?"), ({"DATABASE": "other"}, "must be a name in DATABASES")],
)
def test_a_mistake_in_the_setting_stops_the_project(sqlite_project, setting, message):
    sqlite_project.set(RERUN_LEDGER=setting)
    assert message in sqlite_project.manage("check", exits=1)


def test_two_flows_of_one_name_are_refused(sqlite_project):
    add_to_flows(sqlite_project, "twin = Flow('fulfil')")
    assert "Two flows are named 'fulfil', in orders.flows and probe.flows" in sqlite_project.manage("check", exits=1)


def test_a_project_with_no_login_page_of_its_own_uses_the_admins(sqlite_project):
    project = sqlite_project
    with (project.folder / "probe/settings.py").open("a") as file:
        file.write("del LOGIN_URL\nINSTALLED_APPS = list(dict.fromkeys([*INSTALLED_APPS, 'django.contrib.admin']))")
    with (urls := project.folder / "probe/urls.py").open("a") as file:
        file.write("from django.contrib import admin\nurlpatterns += [path('staff/', admin.site.urls)]\n")
    assert project.play("login_page").endswith("/staff/login/?next=/ledger/\n")
    urls.write_text(urls.read_text() + "urlpatterns += [path('accounts/login/', print)]")
    assert project.play("login_page").endswith("/accounts/login/?next=/ledger/\n")


def test_a_script_needs_only_the_app(project):
    del project.environment["DJANGO_SETTINGS_MODULE"]
    script = f"""
import django
from bookshop.settings import database
from django.conf import settings
from django.core.management import call_command
from rerun_ledger import Flow
from rerun_ledger.django import get_ledger

settings.configure(INSTALLED_APPS=["rerun_ledger.django"], DATABASES={{"default": database | {project.server}}})
django.setup()
flow = Flow("alone")
flow.step(lambda ctx: 1, name="one")
get_ledger().register(flow)
id = get_ledger().start(flow)
call_command("rerun_ledger", "worker", "--drain")
print(get_ledger().get(id).outputs)
call_command("rerun_ledger", "worker", "--drain", "--processes=2")
"""
    printed = project.python("-c", script, exits=1)
    assert "{'one': 1}" in printed and "--processes needs a settings module" in printed
