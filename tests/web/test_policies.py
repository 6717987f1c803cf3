"""Ranges, contradictions, the default policy and the notice before a retention erases, in the console and the API."""

import pytest

from rerun_ledger import Policy, presets
from rerun_ledger.adapters.web.pages.policy_presets import offered, preset_of
from rerun_ledger.domain.policy.presets import BY_NAME
from support.console import field_errors, send, submit, typed, words
from support.flows import Script, launch


@pytest.fixture
def edit(lone_ledger, client_of):
    def edit(policy, query="", **fields):
        lone_ledger.register(Script(policy).flow)
        client = client_of(lone_ledger)
        return send(client, client.get(f"/flows/orders/policy{query}"), do="save", **fields)

    return edit


@pytest.mark.parametrize(
    ("policy", "fields", "field", "complaint"),
    [
        (presets.pabbly(3), {"reruns": "99"}, "reruns", "“Attempts” must be from 0 to 5"),
        (presets.flowize(0, 5), {"reruns": "", "waits": ""}, "reruns", "“Retries” is required"),
        (presets.flowize(0, 5), {"waits": ""}, "waits", "“Wait” is required"),
        (presets.zoho(), {"reruns": "9"}, "reruns", "With “Count from” set to first failure each wait must be longer"),
        (Policy(), {"restart": "checkpoint"}, "restart", "no step that is a checkpoint"),
        (Policy(), {"on_error_flow": "order"}, "on_error_flow", "Did you mean 'orders'?"),
        (Policy(), {"retention": "7m"}, "retention", "may have been meant as months"),
        (Policy(retention="1d"), {"min_retention": "2d"}, "min_retention", "is shorter than “Minimum retention”"),
        (Policy(), {"rate": "yes", "rate.limit": "5"}, "rate.per", "Fill this in"),
        (Policy(), {"hours": "yes", "hours.days": "weekdays"}, "hours.days", "“Days” must be written as"),
        (Policy(), {"hours": "yes", "hours.zone": "Berlin"}, "hours.zone", "Unknown time zone 'Berlin'"),
        (Policy(), {"reruns": "2.5"}, "reruns", "Enter a whole number"),
        (Policy(), {"reruns": "-1"}, "reruns", "Enter 0 or more."),
        (Policy(), {"jitter": "20"}, "jitter", "Enter 1 or less."),
        (Policy(), {"waits": "1m, 5"}, "waits", "5 was not understood. Enter a duration with units"),
        (Policy(), {"never.statuses": "4o4"}, "never.statuses", "'4o4' was not understood. Enter an HTTP status"),
        (Policy(), {"only": "yes", "only.statuses": "404"}, "only", "since “Never” bars every error that “Only” lists"),
        (Policy(), {"reruns": "1", "note": "x" * 100_000}, "note", "note"),
    ],
)
def test_a_form_that_is_wrong_saves_nothing_and_says_so_at_the_field(
    lone_ledger, edit, policy, fields, field, complaint
):
    page = edit(policy, **fields)
    [(name, text)] = field_errors(page).items()
    assert (page.status_code, name) == (422, field) and complaint in text
    assert lone_ledger.flow("orders").policy == policy


def test_flowizes_numbers_are_moved_into_range_by_the_form_and_the_api(lone_ledger, client_of, edit):
    edit(presets.flowize(1, 5), reruns="99")
    assert lone_ledger.flow("orders").policy == presets.flowize(5, 5)
    client = client_of(lone_ledger)
    policy = client.get("/api/flows/orders").json()["definition"]["policy"] | {"waits": ["1m"]}
    assert client.put("/api/flows/orders/policy", json={"policy": policy}).status_code == 200
    assert lone_ledger.flow("orders").policy == presets.flowize(5, 3)


def test_a_policy_that_is_sent_back_without_its_ranges_keeps_them(lone_ledger, client_of):
    lone_ledger.register(Script(presets.pabbly(3)).flow)
    lone_ledger.set_default_policy(presets.pabbly(3))
    policy = presets.pabbly(3).model_dump(mode="json", exclude={"ranges"}) | {"reruns": 99}
    for path in ("/api/flows/orders/policy", "/api/default-policy"):
        assert "from 0 to 5" in client_of(lone_ledger).put(path, json={"policy": policy}).text
        assert client_of(lone_ledger).put(path, json={"policy": policy | {"ranges": None}}).status_code == 200


def test_starting_from_another_preset_leaves_the_ranges_behind(lone_ledger, edit):
    edit(presets.pabbly(3), "?preset=default")
    assert lone_ledger.flow("orders").policy == presets.default()


@pytest.mark.parametrize(
    ("name", "fields", "policy"),
    [
        ("fixed", {"reruns": "4", "waits": "2 minutes"}, presets.fixed(4, "2m")),
        ("pabbly", {"reruns": "5"}, presets.pabbly(5)),
        ("flowize", {"reruns": "1", "waits": "15"}, presets.flowize(1, 15)),
        ("make-storing", {"concurrency.sequential": "yes"}, presets.make(True, True)),
        ("zoho", {}, presets.zoho()),
        ("adeptia", {}, presets.adeptia()),
    ],
)
def test_a_preset_and_its_numbers_make_that_preset(lone_ledger, client_of, name, fields, policy):
    lone_ledger.register(Script(presets.make()).flow)
    client = client_of(lone_ledger)
    page = send(client, client.get("/flows/orders/policy"), start_from=name)
    assert lone_ledger.flow("orders").version == 1
    send(client, page, do="save", **fields)
    assert lone_ledger.flow("orders").policy == policy


def test_every_preset_is_offered():
    assert {each.policy.name for each in offered().values()} == BY_NAME.keys()
    assert all(preset_of(each.policy.replace(retention="1d")) is each for each in offered().values())


def test_a_deploy_that_leaves_the_policy_alone_is_no_conflict(lone_ledger, client_of):
    lone_ledger.register(Script(Policy()).flow)
    client = client_of(lone_ledger)
    page = client.get("/flows/orders/policy")
    lone_ledger.register(Script(Policy(), config={"currency": "USD"}).flow)
    send(client, page, do="save", reruns="1")
    assert lone_ledger.flow("orders").policy == Policy(reruns=1)


def test_of_two_edits_of_the_default_policy_both_are_kept_and_a_contested_option_is_named(lone_ledger, client_of):
    client = client_of(lone_ledger)
    page = client.get("/default-policy")
    lone_ledger.set_default_policy(theirs := presets.default().replace(reruns=5, retention="30d"))
    page = send(client, page, do="save", reruns="7")
    assert (page.status_code, typed(page, "retention"), lone_ledger.default_policy) == (409, "30d", theirs)
    assert "Reruns 12 → 5 You changed this too. Saving makes it 7." in words(page)
    send(client, page, do="save")
    assert lone_ledger.default_policy == theirs.replace(reruns=7)


def test_a_box_that_another_admin_unticked_stays_unticked(lone_ledger, client_of):
    lone_ledger.register(Script(presets.make().replace(breaker={})).flow)
    client = client_of(lone_ledger)
    page = client.get("/flows/orders/policy")
    assert "departs from that" not in words(page)
    lone_ledger.set_policy("orders", theirs := presets.make().replace(switch_off_when_exhausted=False))
    page = send(client, page, do="save", reruns="4")
    assert "departs from that" in words(page) and "You changed this too" not in words(page)
    send(client, page, do="save")
    assert lone_ledger.flow("orders").policy == theirs.replace(reruns=4)


def test_a_rate_and_hours_are_set_in_the_form(lone_ledger, edit):
    fields = {"rate": "yes", "rate.limit": "10", "rate.per": "1m", "hours": "yes", "hours.days": "MON-FRI"}
    assert "At most 10 attempts may begin in any period of 1 minute" in words(edit(Policy(), **fields))
    assert lone_ledger.flow("orders").policy == Policy(rate={"limit": 10, "per": "1m"}, hours={"days": "MON-FRI"})


def test_an_admin_sets_the_default_policy(lone_ledger, client_of):
    lone_ledger.register(Script().flow)
    client = client_of(lone_ledger)
    send(client, client.get("/default-policy?preset=zoho"), do="save")
    assert "Policy: zoho · the default" in words(client.get("/flows/orders"))
    assert client.get("/api/default-policy").json()["name"] == "zoho"
    assert client.put("/api/default-policy", json={"policy": None, "note": "over"}).json() == {"flows": ["orders"]}
    assert lone_ledger.flow("orders").policy == presets.default()


@pytest.mark.parametrize("through", ["console", "api"])
def test_a_retention_that_would_erase_at_once_says_so_and_waits_for_a_person(lone_ledger, client_of, clock, through):
    launch(lone_ledger, Script(Policy()))
    clock.advance("2d")
    client = client_of(lone_ledger)
    preview = send(client, client.get("/flows/orders/policy"), do="preview", retention="1d")
    assert "would erase 1 execution that ended earlier" in words(preview)
    assert "Erase 1 execution now" in words(send(client, preview, do="save"))
    if through == "console":
        submit(client, "/flows/orders/confirm-retention", executions="1")
    else:
        assert client.post("/api/flows/orders/confirm-retention", json={"executions": 2}).status_code == 409
        assert client.post("/api/flows/orders/confirm-retention", json={"executions": 1}).status_code == 200
    lone_ledger.drain()
    assert lone_ledger.get("order-1").purged and "Erase 1" not in words(client.get("/flows/orders"))
