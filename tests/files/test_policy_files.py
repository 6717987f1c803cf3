import json
import tomllib
from datetime import timedelta
from pathlib import Path

import jsonschema
import pytest
from hypothesis import example, given, reject, settings
from hypothesis import strategies as st

from rerun_ledger import Edit, ErrorKind, InvalidArgument, Policy, Restart, presets
from rerun_ledger.adapters.files.policies import (
    MAX_POLICY_BYTES,
    find_policy,
    load_policy,
    parse_policy,
    policy_schema,
    policy_to_toml,
)
from rerun_ledger.domain.wording.policies import describe_policy, slots

PRESETS = {
    "default": presets.default(),
    "fixed:3,1h30m": presets.fixed(3, timedelta(minutes=90)),
    "zoho": presets.zoho(),
    "pabbly:3": presets.pabbly(3),
    "make:true, sequential=True": presets.make(store_incomplete=True, sequential=True),
    "flowize:2,10,on_error_flow=alerts": presets.flowize(2, 10, "alerts"),
    "adeptia": presets.adeptia(),
}
FILE = 'preset = "zoho"\nname = "café"\njitter = 0.1\n\n[manual]\nlimit = 2\n'
IN_FILE = presets.zoho().replace(name="café", jitter=0.1, manual={"limit": 2})
SCHEMA = jsonschema.Draft202012Validator(policy_schema())


def options(**each):
    return st.fixed_dictionaries({}, optional=each)


durations = st.timedeltas(timedelta(0), timedelta(days=3650))
names = st.text(min_size=1, max_size=8).filter(str.isprintable) | st.sampled_from(["none", "false"])
limits = st.integers(1, 10**9)
errors = options(
    kinds=st.lists(st.sampled_from(ErrorKind), max_size=3),
    statuses=st.lists(st.integers(100, 599) | st.just("500-599"), max_size=3),
)
changes = options(
    name=names,
    reruns=st.integers(0, 8) | limits,
    waits=st.lists(durations, min_size=1, max_size=4),
    backoff=st.floats(1, 1000),
    jitter=st.floats(0, 1),
    max_wait=st.none() | durations,
    only=st.none() | errors,
    never=st.none() | errors,
    retry_after_cap=st.none() | durations,
    restart=st.sampled_from(Restart),
    call_off_on=st.lists(st.sampled_from(Edit), max_size=2),
    on_error_flow=st.none() | names,
    retention=st.none() | durations,
    max_batch_bytes=st.none() | limits,
    manual=options(limit=st.none() | st.integers(0, 2), total_limit=st.none() | limits, while_scheduled=st.booleans()),
    recovery=options(limit=st.integers(0, 2), as_error=st.none() | st.sampled_from(ErrorKind)),
    concurrency=options(reruns=st.none() | limits, group=st.none() | names, sequential=st.booleans()),
    breaker=st.none() | options(failures=limits, probe_every=durations),
)


@st.composite
def policies(draw):
    try:
        return draw(st.sampled_from([Policy(), *PRESETS.values()])).replace(**draw(changes))
    except InvalidArgument:
        return reject()


@pytest.mark.parametrize("written", PRESETS)
def test_a_preset_is_named_with_its_arguments_on_its_own_or_in_a_file(written):
    assert find_policy(written) == PRESETS[written]
    assert parse_policy(f'preset = "{written}"') == PRESETS[written]


def test_a_preset_can_be_a_table_of_its_arguments():
    text = 'preset = {name = "flowize", retries = 9, wait_minutes = 1, retries_range = [0, 7]}'
    assert parse_policy(text) == presets.flowize(9, 1, retries_range=(0, 7))


def test_options_change_the_preset_and_a_section_keeps_what_it_does_not_name():
    policy = parse_policy(FILE)
    assert (policy.jitter, policy.manual.limit) == (0.1, 2)
    assert (policy.reruns, policy.manual.while_scheduled) == (8, False)


def test_a_whole_number_may_be_written_with_a_point():
    assert parse_policy('{"reruns": 5.0, "only": {"statuses": [503.0]}}', "json") == Policy(
        reruns=5, only={"statuses": [503]}
    )


def test_false_in_toml_and_null_in_json_unset_a_presets_option():
    unset = presets.zoho().replace(only=None, recovery={"as_error": None})
    assert parse_policy('preset = "zoho"\nonly = false\nrecovery.as_error = false') == unset
    as_json = '{"$schema": "x", "preset": "zoho", "only": null, "recovery": {"as_error": null}}'
    assert parse_policy(as_json, "json") == unset


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["policy.toml", "POLICY.JSON", "json.txt"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, name, encoding):
    text = FILE if name.endswith("toml") else json.dumps(tomllib.loads(FILE), indent=2, ensure_ascii=False)
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    assert load_policy(tmp_path / name) == IN_FILE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rerun = 3", "Did you mean 'reruns'"),
        ('presett = "zoho"', "Did you mean 'preset'"),
        ("[manual]\nlimt = 3", "manual: unknown option 'limt'. Did you mean 'limit'"),
        ("[manual]\nlimit = 3\njitter = 0.5", "Move it above the first section"),
        ('preset = "zohoo"', "Did you mean 'zoho'"),
        ('preset = "pabbly"', "Write it as pabbly:ATTEMPTS"),
        ('preset = "pabbly:6"', "from 0 to 5"),
        ('preset = "pabbly:attempt=3"', "Did you mean 'attempts'"),
        ('preset = "make:maybe"', "store_incomplete: .*boolean"),
        ('preset = "fixed:3,10"', "duration with units"),
        ("waits = [10]", "waits.0: expected a duration with units"),
        ("waits = 1.5", r"waits: .*a list in \[brackets\]"),
        ('waits = "10m, 1h"', "waits.0: expected a duration"),
        ("waits = [10m]", "line 1.*need straight quotes"),
        ("reruns =\xa03", r"found '\\xa03'"),
        ("reruns = 3\nreruns = 4", "line 2"),
        ("reruns = 2.5", "reruns: .*integer"),
        ("reruns = false", "reruns: .*integer"),
        ("jitter = true", "jitter: .*number"),
        ("backoff = nan", "backoff"),
        ("self = 1", "unknown option 'self'"),
        ("# nothing yet", "sets no option"),
        ('{"reruns": 3, "reruns": 4}', "'reruns' is given twice"),
        ('{"reruns": 3,\n"waits" []}', "line 2"),
        ('{"reruns": 3}\n{"reruns": 4}', "line 2"),
    ],
)
def test_a_mistake_is_named_with_the_file(tmp_path, text, message):
    (tmp_path / "policy").write_text(text)
    with pytest.raises(InvalidArgument, match=f"policy: .*{message}"):
        load_policy(tmp_path / "policy")


@pytest.mark.parametrize(
    ("text", "format", "message"),
    [
        ("#" * (MAX_POLICY_BYTES + 1), "toml", "larger than the limit"),
        ("waits = " + "[" * 30_000, "toml", "nested"),
        ("waits = " + "[" * 9 + "]" * 9, "toml", "nested"),
        ("a" + ".a" * 30_000 + " = 1", "toml", "nested"),
        ("[a" + '."a"' * 15_000 + "]", "toml", "nested"),
        ("only.statuses = [0x" + "f" * 50_000 + "]", "toml", "past 64 bits"),
        ('{"a":' * 10_000 + "1" + "}" * 10_000, "json", "nested"),
        ('{"reruns": ' + "9" * 50_000 + "}", "json", "past 64 bits"),
    ],
    ids=range(8),
)
def test_input_past_a_limit_is_refused(text, format, message):
    with pytest.raises(InvalidArgument, match=message):
        parse_policy(text, format)


def test_a_path_that_is_no_readable_policy_is_explained(tmp_path):
    (tmp_path / "latin.toml").write_text(FILE, "latin-1")
    (tmp_path / "big.toml").write_text("#" * (MAX_POLICY_BYTES + 1))
    for name, message in [("latin.toml", "line 2 is not UTF-8"), ("big.toml", "limit"), ("", "Cannot read")]:
        with pytest.raises(InvalidArgument, match=message):
            find_policy(str(tmp_path / name))
    with pytest.raises(InvalidArgument, match=r"neither a file nor a preset\. Did you mean 'pabbly'"):
        find_policy("pably:3")


@settings(max_examples=150)
@given(policies(), st.sampled_from([None, *PRESETS]))
@example(Policy(only={}, breaker={}), None)
@example(Policy(), "zoho")
@example(Policy(only={"statuses": [404]}, never=Policy().never), "default")
@example(Policy(only={"statuses": [404]}, never=Policy().never), None)
@example(Policy(never={"statuses": [501]}), None)
def test_every_policy_survives_being_written_and_read_and_fits_the_schema(policy, preset):
    text = policy_to_toml(policy, preset)
    assert parse_policy(text) == policy
    assert parse_policy(policy.model_dump_json(), "json") == policy
    SCHEMA.validate(tomllib.loads(text))


def test_the_published_schema_is_current():
    published = Path(__file__).parents[2] / "docs" / "policy.schema.json"
    assert json.loads(published.read_text()) == policy_schema(), f"Run: rerun-ledger policy schema > {published}"


@pytest.mark.parametrize("written", PRESETS)
def test_the_schema_accepts_every_preset(written):
    SCHEMA.check_schema(SCHEMA.schema)
    assert SCHEMA.is_valid(PRESETS[written].model_dump(mode="json"))
    assert SCHEMA.is_valid({"preset": written})


@pytest.mark.parametrize("wrong", [{"rerun": 3}, {"waits": ["10"]}, {"preset": "x"}, {"manual": {"limit": -1}}])
def test_the_schema_refuses_what_the_reader_refuses(wrong):
    assert not SCHEMA.is_valid(wrong)
    with pytest.raises(InvalidArgument):
        parse_policy(json.dumps(wrong), "json")


words = st.sampled_from([*Policy.model_fields, "preset", "limit", "kinds", "statuses", "10m", "pabbly:", *PRESETS])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)
damaged_files = st.builds(
    lambda at, cut, added: FILE[:at] + added + FILE[at + cut :], st.integers(0, len(FILE)), st.integers(0, 4), st.text()
)
preset_files = st.builds(
    lambda name, arguments: json.dumps({"preset": f"{name.partition(':')[0]}:{arguments}"}),
    st.sampled_from(list(PRESETS)),
    st.text("0123456789,=m-true ", max_size=10),
)


@settings(max_examples=400)
@given(damaged_files | preset_files | st.dictionaries(words, values, max_size=3).map(json.dumps))
def test_any_text_is_a_policy_or_a_clear_error(text):
    try:
        policy = parse_policy(text, "json" if text.startswith("{") else "toml")
    except InvalidArgument as error:
        assert str(error).startswith("The policy: ")
    else:
        assert parse_policy(policy_to_toml(policy)) == policy


@settings(max_examples=60)
@given(policies())
def test_every_policy_can_be_put_into_sentences_and_a_schedule(policy):
    assert all(sentence[0].isupper() and sentence.endswith(".") for sentence in describe_policy(policy))
    assert len(slots(policy, 5)) == min(policy.reruns_in_time(), 5)
    assert policy.give_up_after or policy.reruns_in_time() == policy.reruns


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"reruns": 0}, "no automatic reruns"),
        ({"reruns": 4, "waits": ["1m", "5m"]}, "1 minute, 5 minutes (3 times)"),
        ({"reruns": 500, "backoff": 2, "max_wait": "6h"}, "and so on; the last is 6 hours"),
        ({"jitter": 0.25}, "25%"),
        ({"count_per": "step"}, "for each step"),
        ({"only": {"statuses": [503]}}, "These errors are rerun: HTTP 503."),
        ({"never": {"kinds": ["data"]}}, "except data errors"),
        ({"retry_after_cap": "1h"}, "Retry-After asks, up to 1 hour"),
        ({"restart": "first_step"}, "steps that succeeded run again"),
        ({"call_off_on": ["config", "trigger"]}, "config or trigger"),
        ({"when_switched_off": "drop"}, "is dropped"),
        ({"on_error_flow": "alerts"}, '"alerts" takes over'),
        ({"switch_off_when_exhausted": True}, "the last rerun fails"),
        ({"count_per": "item"}, "for each step and loop item"),
        ({"give_up_after": "150s"}, "30 seconds after its budget's first failure, which leaves time for 2 reruns"),
        ({"never": None}, "Every error is rerun."),
        ({"retry_after_cap": None}, "Retry-After is ignored."),
        ({"retention": "30d"}, "purged 30 days after"),
        ({"manual": {"limit": 5, "total_limit": 6}}, "up to 5 times, within 6 reruns"),
        ({"recovery": {"limit": 0}}, "not recovered"),
        ({"concurrency": {"attempts": 2, "label": "tenant"}}, "2 attempts may run at once for each value"),
        ({"breaker": {"failures": 7}}, "After 7 retryable failures"),
    ],
)
def test_an_option_in_force_is_put_into_words(change, words):
    assert words in " ".join(describe_policy(Policy().replace(**change)))
    assert words not in " ".join(describe_policy(Policy()))


def test_a_schedule_gives_gaps_and_totals_whichever_the_waits_count_from():
    def minutes(policy):
        return [(slot.gap.seconds // 60, slot.since_first_failure.seconds // 60) for slot in slots(policy, 3)]

    assert minutes(presets.zoho()) == [(5, 5), (5, 10), (20, 30)]
    assert minutes(presets.pabbly(5)) == [(10, 10), (60, 70), (180, 250)]


def test_the_reference_has_every_option():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "policy.md").read_text()
    sections = [SCHEMA.schema, *SCHEMA.schema["$defs"].values()]
    assert [name for section in sections for name in section.get("properties", ()) if f"`{name}`" not in page] == []
