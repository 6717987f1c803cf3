"""Lists find the right rows, and read no more of a large ledger than of a small one."""

from contextlib import contextmanager
from datetime import timedelta

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from rerun_ledger import InvalidArgument, Ledger
from rerun_ledger.domain.times import to_micros
from support.crowd import FIRST_POSITION, LONG_AGO, add_crowd, crowd_labels, crowd_row
from support.flows import Script

SMALL, LARGE = 2000, 20_000
EARLY = LONG_AGO + timedelta(seconds=100)
FILTERS = [
    {},
    {"after": FIRST_POSITION + 300},
    {"status": "partial"},
    {"status": "cancelled"},
    {"status": ["failed", "partial"]},
    {"status": "succeeded", "oldest_first": True},
    {"flow": "retired"},
    {"flow": "flow-1", "status": "partial"},
    {"step": "legacy"},
    {"step": "nowhere"},
    {"error": 404},
    {"error": "http"},
    {"error": "timeout", "status": "failed"},
    {"flow": "flow-1", "status": "failed", "step": "charge", "error": 404},
    {"until": EARLY},
    {"until": EARLY, "status": "succeeded"},
    {"since": EARLY, "oldest_first": True, "error": 503},
    {"since": EARLY, "until": EARLY + timedelta(seconds=2), "flow": "flow-1"},
    {"since": LONG_AGO + timedelta(days=300)},
    {"labels": {"tenant": "gone"}},
    {"labels": {"region": "eu", "order": "17"}},
    {"labels": {"region": "eu"}, "status": "partial"},
    {"labels": {"region": "eu"}, "until": EARLY},
    {"labels": {"order": "11"}, "status": "succeeded"},
    {"labels": {"tenant": "tenant-3"}, "error": 503},
]


@pytest.fixture(scope="module", params=["sqlite", "postgres", "postgres with statistics"])
def crowds(request, tmp_path_factory):
    def crowded(size):
        if request.param == "sqlite":
            ledger = Ledger(f"sqlite:///{tmp_path_factory.mktemp('crowd')}/ledger.db")
        else:
            ledger = Ledger(request.getfixturevalue("postgres").new_ledger_url())
        add_crowd(ledger, size)
        database = ledger._core.store.database
        with database.connect() as connection:
            for table in ("executions", "labels", "tallies") if "statistics" in request.param else ():
                connection.exec_driver_sql(f"ANALYZE {database.name_of(getattr(database.tables, table))}")
        return ledger

    with crowded(SMALL) as small, crowded(LARGE) as large:
        yield small, large


@contextmanager
def counting_work(ledger):
    """SQLite's instructions, in tens; or the rows that PostgreSQL's plans touched."""
    engine, work = ledger._core.store.database.engine, []

    def rows_touched(plan):
        own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
        return own + sum(map(rows_touched, plan.get("Plans", ())))

    def measure(connection, cursor, statement, parameters, *_):
        if engine.dialect.name == "sqlite":
            cursor.connection.set_progress_handler(lambda: work.append(1), 10)
        elif statement.startswith(("SELECT", "WITH")):
            [[[explained]]] = cursor.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", parameters).fetchall()
            work.append(rows_touched(explained["Plan"]))

    sa.event.listen(engine, "before_cursor_execute", measure)
    yield work
    sa.event.remove(engine, "before_cursor_execute", measure)


def work_of(ledger, read):
    with counting_work(ledger) as work:
        read(ledger)
    assert work, "no statement was measured"
    return sum(work)


@pytest.mark.parametrize("filter", FILTERS, ids=lambda filter: ",".join(filter))
def test_a_page_of_a_ledger_ten_times_the_size_is_no_more_work(crowds, filter):
    small, large = (work_of(ledger, lambda it: it.list(limit=10, **filter)) for ledger in crowds)
    assert large <= small * 1.5 + 20


@pytest.mark.parametrize("flow", [None, "retired", "unknown"])
def test_the_due_list_of_a_ledger_ten_times_the_size_is_no_more_work(crowds, flow):
    small, large = (work_of(ledger, lambda it: it.due(flow=flow, limit=20)) for ledger in crowds)
    assert large <= small * 1.5 + 20


def test_a_flow_with_many_pending_reruns_lists_its_soonest(crowds, monkeypatch):
    expected = [row.id for row in map(crowd_row, range(200)) if row.flow == "flow-1" and row.next_rerun_at][:5]
    assert [row.id for row in crowds[1].due(flow="flow-1", limit=5)] == expected
    monkeypatch.setattr("rerun_ledger.adapters.sql.queries.list_queries._FEW", 10)
    assert [row.id for row in crowds[1].due(flow="flow-1", limit=5)] == expected


moments = st.integers(-5, SMALL // 5 + 5).map(lambda seconds: LONG_AGO + timedelta(seconds=seconds))
ROWS = [(crowd_row(index), crowd_labels(index)) for index in range(SMALL)]


@settings(max_examples=80)
@given(
    st.fixed_dictionaries(
        {},
        optional={
            "flow": st.sampled_from(["flow-0", "flow-1", "retired"]),
            "status": st.lists(st.sampled_from(["failed", "partial", "scheduled", "succeeded"]), min_size=1),
            "step": st.sampled_from(["charge", "legacy"]),
            "error": st.sampled_from(["http", "data", 404, 503, "http:404", "http:none", "data:none", "none"]),
            "labels": st.sampled_from([{"region": "eu"}, {"tenant": "gone"}, {"region": "eu", "tenant": "tenant-3"}]),
            "since": moments,
            "until": moments,
        },
    ).flatmap(lambda all: st.permutations(list(all.items())).map(lambda items: dict(items[:3]))),
    st.sampled_from([1, 2, 50]),
    st.none() | st.integers(FIRST_POSITION, FIRST_POSITION + SMALL),
    st.booleans(),
)
def test_a_page_is_what_checking_every_row_would_give(crowds, filter, limit, after, oldest_first):
    def fits(row, labels):
        both = f"{row.error}:{row.error_status or 'none'}"
        return (
            filter.get("flow", row.flow) == row.flow
            and row.status in filter.get("status", [row.status])
            and filter.get("step", row.step) == row.step
            and ("error" not in filter or filter["error"] in (row.error or "none", row.error_status, both))
            and filter.get("labels", {}).items() <= labels.items()
            and ("since" not in filter or row.started_at >= to_micros(filter["since"]))
            and ("until" not in filter or row.started_at < to_micros(filter["until"]))
            and (after is None or (row.position > after if oldest_first else row.position < after))
        )

    expected = [row.id for row, labels in (ROWS if oldest_first else reversed(ROWS)) if fits(row, labels)]
    found = crowds[0].list(limit=limit, after=after, oldest_first=oldest_first, **filter)
    assert [row.id for row in found] == expected[:limit]


def test_a_time_filter_finds_executions_from_before_the_clock_was_set_back(url):
    class Wobbly:
        moment = LONG_AGO

        def now(self):
            return self.moment

    with Ledger(url, clock=(clock := Wobbly())) as ledger:
        ledger.register(Script().flow)
        for minute in (5, 1, 9, 3):
            clock.moment = LONG_AGO + timedelta(minutes=minute)
            ledger.start("orders", id=f"at-{minute}")
            ledger.start_many("orders", [0] * 2500)
        four = LONG_AGO + timedelta(minutes=4)

        def marked(**filter):
            return [row.id for row in ledger.list(limit=10_000, **filter) if row.id.startswith("at-")]

        assert marked(since=LONG_AGO + timedelta(minutes=2)) == ["at-3", "at-9", "at-5"]
        assert marked(until=four + timedelta(minutes=2)) == ["at-3", "at-1", "at-5"]


def test_a_misspelt_filter_is_refused_with_the_nearest_name(ledger):
    with pytest.raises(InvalidArgument, match="Did you mean 'status'"):
        ledger.list(statos="failed")
