"""A short history that holds every type of event, and ways to reach past the ledger to its tables."""

from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from tempfile import TemporaryDirectory
from unittest.mock import patch
from uuid import UUID, uuid4

import orjson

from rerun_ledger import Context, ErrorRule, Flow, NotAllowed, Policy, RerunRefused, StepError, flow_from_dict, presets
from rerun_ledger.adapters.archive.files import Files
from rerun_ledger.domain.chain import GENESIS, event_hash

from .flows import Script

BUSY = StepError("gateway busy", status=503)
KEY_EVENTS = {"KeyAdded", "FlowEncrypted", "EncryptionRequested", "PayloadsEncrypted"}
"""Those that `write_every_event` leaves out, since its readers have no key."""

_COLUMNS = ("position", "stream", "version", "name", "state", "hash", "payload")


@dataclass
class Ticket:
    id: UUID = field(default_factory=uuid4)


def write_every_event(ledger, clock):
    """It goes through an engine, so that no error's text names a file of this machine."""

    def act(flow, *errors, id=None, labels=None):
        """Starts `id`, then runs one attempt, in which each step raises its error or, given None, succeeds."""
        if id:
            ledger.start(flow, {"order": id}, id=id, labels=labels)
        engine = ledger.engine("executor", flows=[flow], lease="1m")
        [job] = engine.claim()
        for error in errors:
            job = engine.report(job.token, error=error) if error else engine.report(job.token, {"done": job.step})
        return engine, job

    def later(**span):
        clock.advance(timedelta(**span))

    ledger.register(Script(presets.zoho(), config={"currency": "EUR"}).flow)
    act("orders", None, None, None, id="clean", labels={"tenant": "acme"})
    act("orders", None, BUSY, id="rescued", labels={"tenant": "acme"})
    with suppress(RerunRefused):
        ledger.rerun("rescued", by="ops", note="the customer called")
    later(minutes=12)
    act("orders", None, BUSY)  # Late, so a slot is dropped.
    later(minutes=18)
    act("orders", None, None, None)
    act("orders", StepError("no such customer", status=404), id="refused")
    ledger.rerun("refused", by="ops")
    act("orders", StepError("no such customer", status=404))
    ledger.resolve("refused", by="ops", note="entered by hand")
    ledger.preserve("refused", by="legal", note="case 12")
    with suppress(NotAllowed):
        ledger.purge("refused", by="privacy")
    ledger.release("refused", by="legal")
    ledger.purge("refused", by="privacy", note="request 7")
    ledger.export_csv_lines("actions", by="auditor")
    act("orders", BUSY, id="called-off")
    ledger.register(Script(presets.zoho(), steps=("fetch", "charge"), config={"currency": "USD"}).flow)
    ledger.purge_flow("orders", by="privacy")

    ledger.switch_off("orders", by="ops")
    ledger.start("orders", {"order": "held"}, id="held")
    assert ledger.engine("executor", flows=["orders"]).claim() == []
    ledger.cancel("held", by="ops", note="a duplicate")
    ledger.switch_on("orders", by="ops")
    ledger.pause_flow("orders", by="ops")
    ledger.resume_flow("orders", by="ops")
    ledger.pause(by="ops")
    ledger.resume(by="ops")

    parcels = Flow("parcels", policy=presets.default())
    parcels.step(name="label", for_each=lambda ctx: [1, 2], checkpoint=True)(lambda ctx: None)
    parcels.delay("cool_off", timedelta(minutes=5))
    parcels.step(name="weigh", on_error=[ErrorRule(then="continue")])(lambda ctx: None)
    parcels.step(name="bill", needs=["weigh"])(lambda ctx: None)
    ledger.register(parcels)
    engine, job = act("parcels", id="parcel")
    job = engine.report(engine.report(job.token, [1, 2]).token, "first")
    engine.hand_back(job.token)
    engine, lost = act("parcels")
    later(minutes=2)
    engine, job = act("parcels")
    engine.report(lost.token, "too late")
    engine.report(job.token, "second")
    later(minutes=5)
    act("parcels", BUSY)

    ledger.register(Script(Policy(reruns=1, breaker={"failures": 1}), steps=["call"], name="partner").flow)
    act("partner", BUSY, id="outage")
    later(minutes=1)
    act("partner", None)

    tickets = Flow("tickets")

    @tickets.step
    def number(ctx: Context[Ticket]):
        return None

    ledger.register(tickets)
    ledger.start("tickets", {}, id="completed")
    ledger.drain()
    with suppress(RerunRefused):
        ledger.rerun("completed", by="ops")

    ledger.start("partner", {"order": "restored"}, id="restored")
    with unreadable(ledger, "e:restored"):
        assert ledger.engine("executor", flows=["partner"]).claim() == []
    later(minutes=1)
    act("partner", None)

    def invoices(*steps, **options):
        ledger.register(Script(presets.fixed(1, "1h"), steps, "invoices", options, lookup=["order"]).flow)

    invoices("charge", "send")
    act("invoices", None, BUSY, id="repaired")
    with suppress(RerunRefused):
        ledger.replay("repaired", by="ops")
    invoices("pay", "send")
    invoices("pay", "send", pay={"was": "charge"})
    ledger.set_label("repaired", "incident", "7", by="ops", note="a bad deploy")
    ledger.rerun("repaired", by="ops", note="a typo", input={"order": "mended"}, outputs={"pay": {"done": "by hand"}})
    act("invoices", None)
    ledger.replay("repaired", by="ops", from_step="send", new_id="replayed")
    act("invoices", None)

    _wait_call_and_undo(ledger, clock)

    ledger.register(Script(steps=["send"], name="mail").flow)
    act("mail", None, id="sent")
    ledger.start("mail", None, id="limited", labels={"tenant": "acme"})
    later(minutes=2)
    limited = Policy(rate={"limit": 1, "per": "1h", "label": "tenant"}, hours={"days": "MON-FRI"})
    ledger.set_default_policy(limited, by="admin", note="the provider's quota")
    ledger.set_policy("mail", limited.replace(retention="90s"), by="admin", note="keep less")
    ledger.confirm_retention("mail", 1, by="admin")
    act("mail", StepError("no such address", status=404))
    ledger.set_policy("mail", limited, by="admin")

    ledger.register(Script(presets.fixed(2, "1h"), steps=["alert"], name="alerts").flow)
    ledger.register(Script(presets.flowize(0, 3, "alerts"), steps=["sync"], name="stock").flow)
    act("stock", BUSY, id="handed-over")
    act("alerts", BUSY)
    ledger.delete_flow("stock", by="ops")
    # A run that is cut off before its first file, so that every event stays in the database.
    with TemporaryDirectory() as folder, patch.object(Files, "add"):
        ledger.archive(folder, "0s", by="ops", note="the yearly clean-up")


def _wait_call_and_undo(ledger, clock):
    steps = [
        {"wait_for": "paid", "timeout": "1m", "on_timeout": "pack"},
        {"uses": "pack", "for_each": "input", "parallel": 2, "on_error": [{"then": "continue", "output": []}]},
        {"name": "ship", "needs": ["pack"], "calls": "box", "for_each": "input", "undo": {"uses": "recall"}},
    ]
    ledger.save_flow(
        flow_from_dict({"name": "checkout", "policy": {"reruns": 0, "undo_on": []}, "steps": steps}), 0, "ops"
    )
    ledger.save_flow(flow_from_dict({"name": "box", "policy": {"reruns": 0}, "steps": [{"uses": "post"}]}), 0, "ops")
    engine = ledger.engine("executor", step_types=["pack", "post", "recall"])

    def work(failing=None):
        while jobs := engine.claim():
            job = jobs[0]
            while job:
                job = engine.report(job.token, error=BUSY if failing in (job.item or "", job.input) else None)

    for id in ("mended", "undone"):
        ledger.start("checkout", ["a", "b"], id=id)
    ledger.signal("mended", "paid", 12, key="evt-9", by="gateway")
    ledger.signal("mended", "paid", 12, key="evt-10", by="gateway")
    work(failing="b")
    clock.advance("1m")
    work(failing="b")
    ledger.rerun(ledger.list(parent="mended", status="failed")[0].id, by="ops")
    ledger.rerun(child := ledger.list(parent="undone", status="failed")[0].id, by="ops")
    ledger.cancel(child, by="ops")
    ledger.undo("undone", by="ops")
    work()
    ledger.rerun("mended", by="ops", outputs={"ship": []})
    work()
    with suppress(RerunRefused):
        ledger.undo("undone", by="ops")


@contextmanager
def behind_its_back(ledger):
    """A connection to the ledger's database, and its tables."""
    database = ledger._core.store.database
    with database.connect() as connection:
        yield connection, database.tables


@contextmanager
def unreadable(ledger, stream, version=1, name="FromANewerRelease"):
    """For as long as it lasts, that event has another name, and the ledger has not seen it before."""
    with behind_its_back(ledger) as (connection, tables):
        c = tables.events.c
        where = c.stream == stream, c.version == version
        real = connection.execute(tables.events.select().where(*where)).one().name
        connection.execute(tables.events.update().where(*where).values(name=name))
    ledger._core.runtime.writer._cache.clear()
    yield
    with behind_its_back(ledger) as (connection, tables):
        connection.execute(tables.events.update().where(*where).values(name=real))


def read_rows(ledger):
    with behind_its_back(ledger) as (connection, tables):
        rows = connection.execute(tables.events.select().order_by("position"))
        return [dict(zip(_COLUMNS, row, strict=True)) for row in rows]


def replace_rows(ledger, rows):
    with behind_its_back(ledger) as (connection, tables):
        connection.exec_driver_sql("BEGIN")
        connection.execute(tables.events.delete())
        connection.execute(tables.events.insert(), [{name: row[name] for name in _COLUMNS} for row in rows])
        connection.exec_driver_sql("COMMIT")


def rechain(rows, ledger_id):
    """As a careful forger would: positions, versions and hashes all made to fit."""
    previous, versions = GENESIS, {}
    for position, row in enumerate(rows, 1):
        versions[row["stream"]] = version = versions.get(row["stream"], 0) + 1
        previous = event_hash(previous, ledger_id.encode(), position, row["stream"], version, row["name"], row["state"])
        row.update(position=position, version=version, hash=previous)
    return rows


def restate(row, **fields):
    """Changes an event's fields; None removes one."""
    state = orjson.loads(row["state"]) | fields
    row["state"] = orjson.dumps({name: value for name, value in state.items() if value is not None})


def find(rows, stream, name, nth=0):
    return [row for row in rows if (row["stream"], row["name"]) == (stream, name)][nth]
