"""Requests generated from the OpenAPI description, valid and not, get no 5xx and answers that fit it."""

import os

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from rerun_ledger.web import User, create_app

EXAMPLES = int(os.environ.get("API_FUZZ_EXAMPLES", 5))
"""For each operation. Raise it for a longer hunt."""


def fuzz(operation, statuses):
    cases = operation.as_strategy()
    if operation.body or operation.query:
        cases |= operation.as_strategy(generation_mode=schemathesis.GenerationMode.NEGATIVE)

    @settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    @given(cases, st.sampled_from(["failed", "scheduled", None]))
    def send(case, real):
        # Generated names name nothing, and would never get past 404.
        if real and "name" in (case.path_parameters or {}):
            case.path_parameters["name"] = "orders" if "/flows" in case.path else real
            (case.query or {}).pop("exact", None)
        if real and isinstance(case.body, dict) and "flow" in case.body:
            case.body["flow"] = "orders"
        statuses.add(case.call_and_validate(checks=[not_a_server_error, response_schema_conformance]).status_code)

    send()


def test_no_request_gets_a_server_error(ledger, stock):
    stock(ledger)
    app, statuses = create_app(ledger, lambda _: User("ops", "admin")), set()
    operations = [each.ok() for each in schemathesis.openapi.from_asgi("/api/openapi.json", app).get_all_operations()]
    for operation in operations:
        fuzz(operation, statuses)
    assert len(operations) > 30 and {200, 201, 409, 422} <= statuses
