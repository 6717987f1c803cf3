"""Every statement that a worker or a reader runs reaches the tables that grow through an index."""

import re

import sqlalchemy as sa

from rerun_ledger import presets
from support.flows import Script

GROWING = "rerun_(events|executions|due|labels|lanes)"


def exercise(ledger, clock):
    policy = presets.make(sequential=True).replace(retention="1h")
    for name, each in (("orders", presets.fixed(2, "1m")), ("invoices", policy)):
        ledger.register(Script(each, name=name).fail("charge", ConnectionError(), times=1).flow)
        ledger.start_many(name, range(5), ids=[f"{name}-{number}" for number in range(5)])
    ledger.switch_off("orders")
    ledger.drain()
    ledger.switch_on("orders")
    ledger.drain()
    ledger.set_policy("orders", presets.fixed(3, "1m"))
    ledger.due()
    for _ in range(3):
        clock.advance("2h")
        ledger.drain()
    ledger.timeline("orders-1")
    ledger._store.seconds_until_work(["some lane"])


def plan_of(connection, statement, parameters):
    if connection.dialect.name == "sqlite":
        return [row[3] for row in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters)]
    return [row[0] for row in connection.exec_driver_sql(f"EXPLAIN {statement}", parameters)]


def reads_whole_table(plan, statement):
    """Walking an index from one end is fine where a LIMIT stops it, and nothing is sorted first."""
    text = "\n".join(plan)
    if re.search(f"Seq Scan on {GROWING}", text):
        return True
    walks_on_postgresql = re.search(rf"Scan (Backward )?using \w+ on {GROWING}.*(?!\n\s+Index Cond)$", text, re.M)
    walks = re.search(f"SCAN {GROWING}", text) or walks_on_postgresql
    return bool(walks) and ("LIMIT" not in statement or bool(re.search("TEMP B-TREE|Sort  ", text)))


def test_hot_statements_use_their_indexes(ledger, clock):
    database, seen = ledger._store.database, {}

    @sa.event.listens_for(database.engine, "before_cursor_execute")
    def remember(connection, cursor, statement, parameters, context, many):
        if re.match("SELECT|UPDATE|DELETE|WITH", statement) and re.search(GROWING, statement):
            seen[statement] = parameters

    exercise(ledger, clock)
    assert len(seen) >= 15
    unindexed = f"SELECT * FROM {database.name_of(database.tables.events)} WHERE name = 'x'"
    with database.locked() as locked:
        plans = {each: plan_of(locked.connection, each, seen.get(each, ())) for each in [*seen, unindexed]}
    assert {each: plan for each, plan in plans.items() if reads_whole_table(plan, each)} == {
        unindexed: plans[unindexed]
    }
