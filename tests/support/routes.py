"""Requests for every route of the console's app, made from its own table of routes."""

import re
from typing import NamedTuple, get_args

from fastapi.routing import iter_route_contexts
from pydantic import BaseModel

from rerun_ledger.adapters.web.exports import ExportName
from support.tenants import MARK, SLOW

ACTS = ("rerun", "replay", "undo", "cancel", "resolve", "preserve", "release", "purge")
SPARE_IDS = {f"own-to-{act}": "failed" for act in (*ACTS, "repair")} | {"own-to-cancel": "waiting"}
SPARE_IDS |= {"own-to-signal": "waiting"}
"""A route that uses an execution up is given one of its own."""

OWN_IDS = ("own-failed", "own-succeeded", "own-parent", "own-handed-over", "own-fragile", "own-behind", "own-replaced")
OTHER_IDS = (f"{MARK}-failed-0", f"{MARK}-waiting-0", f"{MARK}-old-succeeded-0")
FLOW_NAMES = ("orders", "line", "fragile", f"orders-{MARK}", "orders-zq")

_FILTERS = {
    "flow": FLOW_NAMES,
    "status": ["failed"],
    "step": ["charge", MARK],
    "error": ["402"],
    "error_type": ["StepError"],
    "label": ["tenant=acme", f"tenant={MARK}"],
    "lookup": [f"number=no-{OTHER_IDS[0]}", f"{MARK}=1", "zq=1"],
    "parent": ["own-parent"],
    "granted_by": ["shared"],
    "preserved": ["true"],
}
_VALUES = _FILTERS | {
    "q": [OTHER_IDS[0], f"no-{OTHER_IDS[0]}", "StepError", "orders", f"{MARK}=1"],
    "command": ["shared"],
    "by": [MARK],
    "actor": [MARK],
    "limit": [1],
    "at": [200],
    "after": [200],
    "preset": ["zoho"],
}
"""A route that declares a query parameter of one of these names is asked with each value."""

_IDS = ["own-scheduled", *OTHER_IDS]
_POLICIES = [
    {"policy": SLOW.replace(**changes).model_dump(mode="json")}
    for changes in (
        {"reruns": 0, "retention": "400d"},
        {"on_error_flow": f"orders-{MARK}"},
        {"on_error_flow": "orders-zq"},
        {"concurrency": {"attempts": 1, "group": "all"}},
    )
]
_NEW = {"outcome": None, "number": "new"}
_SAMPLES = {
    "GET /executions": [{name: value} for name, values in _FILTERS.items() for value in values],
    "GET /actions/progress": [{"changed": _IDS}],
    "GET /actions/preview": [{"action": "resolve", "id": _IDS}, {"action": "preserve", "all": "yes"}],
    "GET .*/payload": [{"step": "reserve"}],
    "POST /api/executions": [
        *({"flow": flow, "input": _NEW} for flow in FLOW_NAMES[-2:]),
        {"flow": "orders", "input": _NEW, "debounce": {"key": "key", "duration": "90d"}},
        {"flow": "orders", "input": _NEW, "labels": {"team": "red"}},
    ],
    "POST /api/batches": [{"flow": flow, "inputs": [_NEW], "labels": [None]} for flow in ("orders", "orders-zq")],
    "POST /api/bulk/.*": [
        {"ids": _IDS, "dry_run": True},
        {"ids": OTHER_IDS},
        *({"filter": {"flow": flow}, "dry_run": True} for flow in FLOW_NAMES[-2:]),
        {"filter": {"status": ["failed", "waiting", "succeeded"]}, "dry_run": True},
        {"filter": {"lookup": _FILTERS["lookup"][:1]}},
    ],
    "POST /api/.*/(plan|rerun|replay)": [{"input": _NEW, "from_step": "reserve"}, {"from_step": "zq"}],
    "POST /api/.*/set-label": [{"name": "team", "value": "red"}],
    "POST /api/.*/signal": [{"name": "paid"}],
    "(POST|PUT) /api/.*(what-if|policy)": _POLICIES,
    "PUT /api/.*/switch": [{"on": False}, {"on": True}],
    "PUT /api/.*pause": [{"paused": True}, {"paused": False}],
    "POST /api/.*/confirm-retention": [{"executions": 1}],
    "POST /api/engine/claim": [{"flows": ["orders"]}],
    "POST /api/engine/heartbeat": [{"tokens": []}],
    "POST /api/engine/(report|parallel-jobs|hand-back)": [{"token": "any"}],
    "POST /actions/preview": [
        *({"action": action, "all": "yes"} for action in ("rerun", "cancel", "purge")),
        {"action": "resolve", "id": _IDS},
        {"action": "rerun", "corrections": f'{{"id": "{OTHER_IDS[0]}", "input": 1}}'},
    ],
    "POST /executions/.*/label": [{"name": "team", "value": "blue"}],
    "POST /flows/.*/switch": [{"on": "no"}, {"on": "yes"}],
    "POST /(flows/.*/)?pause": [{"paused": "yes"}, {"paused": "no"}],
}
"""Queries, JSON bodies and forms, for routes that do little without them."""


class Probe(NamedTuple):
    route: str  # Its method, and its path as declared.
    path: str
    fields: dict

    def send(self, client):
        method = self.route.partition(" ")[0]
        if method == "GET":
            return client.get(self.path, params=self.fields or None)
        if self.path.startswith("/api/"):
            return client.request(method, self.path, json=self.fields)
        return client.post(self.path, data={"form_token": client.cookies["rerun_ledger_form"], **self.fields})


def probes(app, few=False):
    """Those that only read come first. `few` keeps to a route's first and last: one of the user's, one of another's."""
    routes = [each for each in iter_route_contexts(app.routes) if each.path != "/static"]
    for method, route in sorted(
        ((method, it) for it in routes for method in it.methods), key=lambda it: it[0] != "GET"
    ):
        name = f"{method} {route.path.replace(':path', '')}"
        samples = [each for pattern, listed in _SAMPLES.items() if re.fullmatch(pattern, name) for each in listed]
        samples += [{key: value} for key in _query_names(route) for value in _VALUES.get(key, ())]
        samples = [{}] * (method == "GET") + samples or [{}]
        every = [Probe(name, path, fields) for path in _paths(*name.split()) for fields in samples]
        yield from every[:: max(len(every) - 1, 1) if few else 1]


def _query_names(route):
    for parameter in route.dependant.query_params:
        kind = parameter.field_info.annotation
        yield from kind.model_fields if isinstance(kind, type) and issubclass(kind, BaseModel) else [parameter.name]


def _paths(method, path):
    if "{file}" in path:
        return [path.format(file=file) for file in get_args(ExportName)]
    if "/flows/{name}" in path:
        return [path.format(name=name) for name in FLOW_NAMES]
    if "/executions/{name}" in path:
        own = OWN_IDS if method == "GET" else ("own-parent", "own-handed-over")
        spare = [id for id in [f"own-to-{path.rpartition('/')[2]}"] if id in SPARE_IDS]
        return [path.format(name=id) for id in (*spare, *own, *OTHER_IDS)]
    return [path.format()]  # It raises for a parameter that has no values here yet.
