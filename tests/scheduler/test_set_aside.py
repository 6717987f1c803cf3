import random

import pytest

from rerun_ledger import DamagedLog, Flow, Ledger, Policy, presets
from rerun_ledger.projections.tables import due
from support.flows import Script, events, launch
from support.history import BUSY, read_rows, unreadable


def listed(ledger):
    return {each.id: (each.status, each.reason) for each in ledger.list()}


def times_set_aside(ledger):
    return sum(row["name"] == "ExecutionSetAside" for row in read_rows(ledger))


def bring_to(status, ledger, clock, **policy):
    """The execution "bad", with its work due or its worker gone."""
    script = Script(Policy(reruns=2, waits=["1m"], **policy))
    ledger.register(script.flow)
    ledger.start("orders", "a secret", id="bad", labels={"tenant": "acme"})
    if status != "queued":
        engine = ledger.engine("executor", flows=["orders"], lease="1m")
        [job] = engine.claim()
        if status == "scheduled":
            engine.report(job.token, error=BUSY)
    clock.advance("2m")
    return script


each_status = pytest.mark.parametrize("status", ["queued", "scheduled", "running"])
ASIDE, DONE = ("queued", "set_aside"), ("succeeded", None)


@each_status
@pytest.mark.parametrize("limits", [{}, {"sequential": True}, {"attempts": 1, "label": "tenant", "group": "all"}])
def test_it_is_set_aside_once_while_all_else_runs_and_goes_on_when_readable(ledger, clock, status, limits):
    bring_to(status, ledger, clock, concurrency=limits)
    alerts = []
    with unreadable(ledger, "e:bad"), ledger.on_alert(alerts.append):
        for id in ("second", "third"):
            ledger.start("orders", id=id, labels={"tenant": "acme"})
            ledger.drain()
            clock.advance("2m")
        assert listed(ledger) == {"bad": ASIDE, "second": DONE, "third": DONE}
        with pytest.raises(DamagedLog, match="upgrade"):
            ledger.rerun("bad")
    assert [(each.kind, each.execution_id, each.labels) for each in alerts] == [
        ("set_aside", "bad", {"tenant": "acme"})
    ]
    assert ledger.verify().problems == []
    ledger.drain()
    assert (listed(ledger)["bad"], ledger.verify().problems) == (DONE, [])
    assert ("AttemptLost" in events(ledger, "bad")) == (status == "running")


def test_a_later_event_sets_it_aside_too_and_a_rebuild_takes_it_back_at_once(ledger, clock):
    bring_to("scheduled", ledger, clock)
    with unreadable(ledger, "e:bad", 2, name="LateReportNoted"):
        ledger.drain()
        assert listed(ledger) == {"bad": ASIDE}
    ledger.rebuild()
    ledger.drain()
    assert listed(ledger) == {"bad": DONE}


@each_status
@pytest.mark.parametrize("seen_by_a_worker", [False, True])
@pytest.mark.parametrize(("act", "outcome"), [("cancel", "cancelled"), ("purge", "failed")])
def test_it_can_be_cancelled_or_purged(ledger, clock, status, seen_by_a_worker, act, outcome):
    script = bring_to(status, ledger, clock)
    with unreadable(ledger, "e:bad"):
        if seen_by_a_worker:
            ledger.drain()
        getattr(ledger, act)("bad")
        assert (listed(ledger)["bad"][0], times_set_aside(ledger)) == (outcome, 1)
        assert any(b"a secret" in (row["payload"] or b"") for row in read_rows(ledger)) == (act == "cancel")
    clock.advance("2m")
    ledger.drain()
    assert (script.calls, ledger.verify().problems) == ([], [])
    if act == "cancel":
        ledger.rerun("bad")
        ledger.drain()
        assert (listed(ledger), ledger.verify().problems) == ({"bad": DONE}, [])


def test_holds_and_reviews_pass_it(ledger, clock):
    launch(ledger, Script(presets.fixed(2, "1h")).fail("fetch", BUSY), "reviewed")
    ledger.start_many("orders", [1, 2], ids=["held", "fine"])
    with unreadable(ledger, "e:held"), unreadable(ledger, "e:reviewed"):
        ledger.switch_off("orders")
        ledger.set_policy("orders", presets.fixed(1, "1h"))
        ledger.drain()
        assert listed(ledger) == {"reviewed": ASIDE, "held": ASIDE, "fine": ("queued", "flow_switched_off")}
    assert ledger.verify().problems == []


def test_retention_erases_it_and_the_others(ledger, clock):
    for id in ("bad", "fine"):
        launch(ledger, Script(Policy(retention="30d")), id, "a secret")
    with unreadable(ledger, "e:bad"):
        clock.advance("31d")
        ledger.drain()
    assert (ledger.get("bad").purged, ledger.get("fine").purged, ledger.verify().problems) == (True, True, [])


@each_status
def test_an_unreadable_flow_stops_only_itself(ledger, url, clock, status, caplog):
    bring_to(status, ledger, clock)
    with unreadable(ledger, "f:orders"), Ledger(url, clock=clock) as other:
        launch(other, Script(name="mail"), "fine")
        launch(other, Script(Policy(reruns=0, on_error_flow="orders"), name="sync").fail("fetch", BUSY), "unhandled")
        assert listed(other)["fine"] == DONE
        assert "cannot be read" in other.get("unhandled").decision.text
    clock.advance("2m")
    ledger.drain()
    assert (listed(ledger)["bad"], ledger.verify().problems) == (DONE, [])


def longest_names(ledger):
    """Random, since PostgreSQL compresses an index row before it measures it."""
    draw = random.Random(1)
    name, step, label, value = ("".join(chr(draw.randrange(0x20000, 0x2A000)) for _ in range(200)) for _ in range(4))
    flow = Flow(name, policy=Policy(concurrency={"attempts": 1, "label": label}))
    flow.delay(step, "1m")
    flow.step(name="last")(lambda ctx: None)
    ledger.register(flow)
    ledger.start(name, id=value, labels={label: value})
    ledger.drain()
    return value


def test_the_longest_names_fit_every_index(ledger, clock):
    id = longest_names(ledger)
    assert ledger.get(id).status == "waiting"
    clock.advance("1m")
    ledger.drain()
    assert (ledger.get(id).status, ledger.verify().problems) == ("succeeded", [])


def test_a_lane_whose_key_was_never_shortened_carries_on(sqlite_url, clock, monkeypatch):
    with Ledger(sqlite_url, clock=clock) as ledger:
        with monkeypatch.context() as format_1:
            format_1.setattr(due, "_MOST_KEY_BYTES", 10_000)
            id = longest_names(ledger)
        clock.advance("1m")
        ledger.drain()
        assert (ledger.get(id).status, ledger.verify().problems) == ("succeeded", [])
