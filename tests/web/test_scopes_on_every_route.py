"""Every route, as each kind of scoped user, answers just as it would if the other tenants were not there.

Two ledgers begin as copies of one. Then one of them gains the other tenants, and the second as many events that
nobody is shown, so that even positions agree. Executions that the user's own histories name are in both, and marked.
"""

import difflib
import html
import random
import re
import secrets
from collections import defaultdict
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from starlette.testclient import TestClient

from rerun_ledger import Ledger, ManualClock
from rerun_ledger.adapters.ledger import starting
from rerun_ledger.adapters.ledger.core import Core
from rerun_ledger.adapters.scopes import view, visibility
from rerun_ledger.adapters.scopes.core import ScopedCore
from rerun_ledger.adapters.web.pages.rendering import page_router
from rerun_ledger.adapters.web.request_context import Auditor
from rerun_ledger.web import User, create_app
from support import tenants
from support.routes import SPARE_IDS, probes
from support.tenants import MARK, SCOPES

ROLES = {"sqlite": ("auditor", "operator", "admin"), "postgres": ("admin",)}
"""A role is checked before any statement is made, and an admin's requests include the others'."""

FOR_THE_OWNER = re.compile(r"rerun-ledger [a-z]+|ledger\.\w+\(|Flow\(")
"""Commands and code, which a customer cannot run."""

WHOLE_LEDGER = r"\w+ (/metrics|(/api)?/default-policy|/api/(engine/.*|head|verify|workers|pause))|POST /(audit|pause)"
WHOLE_FLOW = r"(POST|PUT) (/api)?/flows/\{name\}/(policy|switch|pause|confirm-retention)"
NEEDS_MORE = r"POST (/api)?/flows/\{name\}/confirm-retention|POST /executions/\{name\}/signal"
"""These answer 409 here, for want of a deferred erasure and of a wait's key."""


def position(ledger):
    return int(ledger.head().partition(":")[0])


class Walk:
    def __init__(self, scope, crowded, alone, monkeypatch):
        self.scope, self.crowded, self.alone = scope, crowded, alone
        self.apps = [create_app(each, self._identify) for each in (crowded, alone)]
        self.statuses, self.links, self._draw = defaultdict(set), set(), random.Random()
        ids = [
            each.execution_id for page in iter(crowded.follow(events=["ExecutionStarted"]).poll, []) for each in page
        ]
        self.outside = {id for id in ids if not tenants.is_in(scope, crowded.get(id))}
        monkeypatch.setattr(secrets, "token_bytes", lambda count=32: self._draw.randbytes(count))
        monkeypatch.setattr(starting, "time", SimpleNamespace(time=lambda: 0))  # Both make up the same ids.

    def _identify(self, request):
        return User("ann", request.headers["role"], **self.scope)

    def findings(self, role, route=None):
        """An admin can do all that the others can, and so is asked the most."""
        options = {"headers": {"role": role}, "cookies": {"rerun_ledger_form": "form"}, "follow_redirects": False}
        with TestClient(self.apps[0], **options) as client, TestClient(self.apps[1], **options) as twin:
            events = self.crowded.follow(None)
            for probe in probes(self.apps[0], few=role != "admin" or self.scope.get("flows") == []):
                if route not in (None, probe.route) or self._starts_a_flow_by_name(probe):
                    continue
                reply, expected = self._send(probe, client, role), self._send(probe, twin, role)
                self.statuses[probe.route].add(int(reply[:3]))
                if reply != expected:
                    lines = difflib.unified_diff(*(re.split(r"\n|(?<=,)", each) for each in (expected, reply)), n=0)
                    yield f"{probe!s:.150} depends on others: {' '.join(map(str.strip, lines))[:1500]}"
                unasked = (
                    [] if MARK in (asked := str(probe)) else [it for it in (MARK, *self.outside) if it not in asked]
                )
                if found := [each for each in unasked if each in reply]:
                    yield f"{probe!s:.150} reveals {found}: {reply[max(reply.index(found[0]) - 200, 0) :][:400]}"
                if "openapi" not in probe.route and (advice := FOR_THE_OWNER.search(reply)):
                    yield f"{probe!s:.150} suggests {reply[max(advice.start() - 100, 0) :][:200]}"
                if changed := [(it.event, it.execution_id, it.flow) for it in events.poll() if self._is_outside(it)]:
                    yield f"{probe!s:.150} changes {changed}"
                if reply.startswith("200") and MARK not in str(probe):
                    yield from self._dead_links(probe, reply, client, role)

    def _starts_a_flow_by_name(self, probe):
        """A scope without `flows` may start any flow, and so can tell that a name exists."""
        is_start = probe.route == "POST /api/executions"
        return is_start and "flows" not in self.scope and MARK in probe.fields["flow"]

    def _send(self, probe, client, role):
        self._draw.seed(f"{role} {probe}")
        reply = probe.send(client)
        return f"{reply.status_code} {sorted(reply.headers.items())}\n{reply.text}"

    def _is_outside(self, entry):
        if entry.execution_id:
            return entry.execution_id in self.outside or not tenants.is_in(
                self.scope, self.crowded.get(entry.execution_id)
            )
        if entry.flow:
            return "labels" in self.scope or entry.flow not in self.scope["flows"]
        return entry.event != "Exported"

    def _dead_links(self, probe, page, client, role):
        """One link of each shape. A download goes on record, so the twin ledger gets it too."""
        for link in map(html.unescape, re.findall(r'<a [^>]*?href="(/[^"#]*)', page)):
            if (shape := (role, link.partition("?")[0])) not in self.links:
                self.links.add(shape)
                if (status := client.get(link).status_code) in (403, 404):
                    yield f"{probe!s:.150} links to {link}, which answers {status}"
                while position(self.alone) < position(self.crowded):
                    pad(self.alone)


def pad(ledger):
    ledger.export_lines().close()


@pytest.fixture
def walk_of(request, tmp_path, clock, monkeypatch):
    def new_url(database, name):
        if database == "postgres":
            return request.getfixturevalue("postgres").new_ledger_url()
        return f"sqlite:///{tmp_path}/{name}.db"

    def make(kind, database="sqlite"):
        scope, file, ledgers = SCOPES[kind], tmp_path / "common.jsonl", []
        with Ledger(new_url("sqlite", "common"), clock=clock) as common:
            tenants.fill(common, scope, SPARE_IDS)
            common.export(file)
        for name in ("crowded", "alone"):
            own_clock = ManualClock(clock.now())
            ledger = stack.enter_context(Ledger.import_export(file, new_url(database, name), clock=own_clock))
            if name == "crowded":
                tenants.add_others(ledger, scope, "old-")
            tenants.archive(ledger, own_clock, tmp_path / name)
            if name == "crowded":
                tenants.add_others(ledger, scope, "")
            ledger.drain()
            while ledgers and position(ledger) < position(ledgers[0]):
                pad(ledger)
            ledgers.append(ledger)
        for ledger in ledgers:
            ledger.pause(by=MARK, note=MARK)
        return Walk(scope, *ledgers, monkeypatch)

    with ExitStack() as stack:
        yield make


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
@pytest.mark.parametrize("kind", SCOPES)
def test_no_route_reveals_or_changes_anything_outside_the_scope(walk_of, kind, database):
    walk = walk_of(kind, database)
    findings = [finding for role in ROLES[database] for finding in walk.findings(role)]
    assert not findings, "\n".join(findings)
    assert len(walk.statuses) > 70 and len(walk.outside) > 8
    refused = WHOLE_LEDGER + f"|{WHOLE_FLOW}" * ("labels" in SCOPES[kind])
    for route, statuses in walk.statuses.items():
        assert max(statuses) < 500, route
        if re.fullmatch(refused, route):
            assert 403 in statuses and statuses <= {403, 404}, route
        elif kind != "nothing":
            assert min(statuses) < 400 or (re.fullmatch(NEEDS_MORE, route) and 409 in statuses), (
                f"{route} needs a sample"
            )


PLANTED = {
    "GET /api/counts": (ScopedCore, "finder", property(lambda core: core._whole.finder)),
    "GET /api/executions/{name}": (ScopedCore, "history", Core.history),
    "GET /api/flows/{name}": (ScopedCore, "flow_names", Core.flow_names),
    "GET /audit/{file}": (ScopedCore, "log", Core.log),
    "POST /api/bulk/cancel": (ScopedCore, "limited", Core.limited),
    "GET /api/executions/{name}/why": (visibility, "ID_FIELDS", visibility.ID_FIELDS - {"behind"}),
    "GET /flows/{name}": (visibility.Visibility, "shared", lambda _, history: history),
    "GET /": (view, "_OF_EXECUTIONS", view._OF_EXECUTIONS | {"activity", "workers", "work_due_since"}),
    "PUT /api/flows/{name}/switch": (view, "_SHARED_FLOW", None),
}
"""Faults, each by a route where it shows."""


def test_the_walk_finds_a_new_route_that_goes_round_the_view_and_each_planted_leak(walk_of, monkeypatch):
    walk, router = walk_of("labels"), page_router()

    @router.get("/new")
    def new(visit: Auditor):
        return len(visit.console._ledger.list())

    for app in walk.apps:
        app.include_router(router)
    [finding] = walk.findings("auditor", "GET /new")
    assert "depends on others" in finding
    for route, fault in sorted(PLANTED.items()):  # Those that change something come last.
        with monkeypatch.context() as patch:
            assert not list(walk.findings("admin", route))
            patch.setattr(*fault)
            assert [each for each in walk.findings("admin", route) if " links to " not in each], route
