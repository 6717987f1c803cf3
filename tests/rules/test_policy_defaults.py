"""Which errors a policy reruns, and whether it honours Retry-After, where it does not say."""

import pytest

from rerun_ledger import ErrorKind, Policy, parse_policy, presets
from rerun_ledger.adapters.files.policies import policy_to_toml
from rerun_ledger.adapters.web.pages import policy_form
from support.in_memory import Run

BARE = {
    "no arguments": Policy(),
    "another option": Policy(concurrency={"attempts": 2}),
    "TOML": parse_policy("reruns = 5"),
    "JSON": parse_policy('{"concurrency": {"attempts": 2}}', "json"),
}
EMPTIED = policy_form.values_of(Policy()) | {"never": [], "retry_after_cap": []}
EVERY_ERROR = {
    "Python": Policy(never=None, retry_after_cap=None),
    "replace": Policy().replace(never=None, retry_after_cap=None).replace(reruns=4),
    "TOML": parse_policy("never = false\nretry_after_cap = false"),
    "JSON": parse_policy('{"never": null, "retry_after_cap": null}', "json"),
    "form": policy_form.policy_from(EMPTIED, Policy()),
    "fixed": presets.fixed(3, "1m"),
    "pabbly": presets.pabbly(3),
    "flowize": presets.flowize(3, 5),
}


@pytest.mark.parametrize("name", BARE)
def test_a_policy_without_a_preset_chooses_errors_and_honours_retry_after_as_the_default_does(name):
    policy, default = BARE[name], presets.default()
    assert (policy.only, policy.never, policy.retry_after_cap) == (None, default.never, default.retry_after_cap)
    assert Run(policy).fail(402).standing == ("failed", "not_retryable")
    assert Run(policy).fail(429, retry_after=120).seconds_to_wait == 120


@pytest.mark.parametrize("name", EVERY_ERROR)
def test_a_policy_can_rerun_every_error_and_ignore_retry_after(name):
    for policy in (EVERY_ERROR[name], parse_policy(policy_to_toml(EVERY_ERROR[name]))):
        run = Run(policy).fail(402, "data", retry_after="5h")
        assert run.seconds_to_wait == policy.waits[0].total_seconds()


@pytest.mark.parametrize(
    ("policy", "reruns"),
    [
        (Policy(only={"statuses": [404]}), {404}),
        (Policy(only={"kinds": ["http"]}), {402, 404, 503}),
        (Policy().replace(only={"statuses": [404]}), {404}),
        (parse_policy("[only]\nstatuses = [404]"), {404}),
        (parse_policy('preset = "default"\n[only]\nstatuses = [404, 503]'), {404, 503}),
        (presets.default().replace(only={"kinds": ["timeout"], "statuses": ["403-405"]}), {404}),
        (presets.default().replace(only={"kinds": ["http"]}), {503}),
        (Policy(only={"statuses": ["400-499"]}, never={"statuses": [402]}), {404}),
        (Policy(never={"statuses": [402]}).replace(only={"statuses": ["400-499"]}), {404}),
        (Policy(never={"statuses": [503]}), {402, 404}),
    ],
)
def test_only_replaces_the_default_never_and_not_one_that_was_given(policy, reruns):
    assert {status for status in (402, 404, 503) if policy.reruns_error(ErrorKind.HTTP, status)} == reruns
