"""Durations, times, statuses and errors are read as people write them, and as the product prints them."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerun_ledger import ErrorKind, ErrorRule, InvalidArgument, Policy, Reason, Schedule, Status
from rerun_ledger.adapters.cli import output, words
from rerun_ledger.adapters.cli.options import shared
from rerun_ledger.adapters.files.definitions import flow_from_dict
from rerun_ledger.adapters.files.policies import load_policy, parse_policy, policy_schema
from rerun_ledger.adapters.jsonable import jsonable
from rerun_ledger.adapters.web.pages.rendering import brief
from rerun_ledger.domain.codes import code_in
from rerun_ledger.domain.moments import parse_moment
from rerun_ledger.domain.times import MAX_DURATION, parse_duration, short_duration, spoken_moment, spoken_span
from rerun_ledger.projections.views.next_action import status_words

SCHEMA = jsonschema.Draft202012Validator(policy_schema())
NOW, BERLIN = datetime(2027, 1, 4, 12, tzinfo=UTC), ZoneInfo("Europe/Berlin")
ZONES = ["UTC", "Europe/Berlin", "America/Chicago", "America/Sao_Paulo", "Asia/Kathmandu", "Pacific/Guam"]


def is_read(options):
    try:
        return bool(parse_policy(json.dumps(options), "json"))
    except InvalidArgument:
        return False


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[(each, 600) for each in ("10m", "10 minutes", "10 Min", "10 MINUTES", "PT10M", " 10\xa0mins ", "600 secs")],
        *[(each, 5400) for each in ("1h30m", "1.5h", "1 hour and 30 minutes", "1 h 30 min", "PT1H30M", "1.5 hrs")],
        *[(each, 172_800) for each in ("2 days", "P2D", "2D", "P1DT24H")],
        ("1,000 days", 86_400_000),
        ("P1W", 604_800),
        ("250 ms", 0.25),
        ("0", 0),
    ],
)
def test_a_duration_is_read_as_people_write_it(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)
    assert SCHEMA.is_valid({"max_wait": text})


@pytest.mark.parametrize(
    "text", ["", "10", "5mm", "10M", "P1M", "P", "PT", "1:30", "1,5h", "1,500 h", "5m 10m", "10m, 1h", "-5m", "1e3s"]
)
def test_a_duration_that_would_be_a_guess_is_refused(text):
    with pytest.raises(InvalidArgument, match="a duration with units"):
        parse_duration(text)
    assert not SCHEMA.is_valid({"max_wait": text})


@pytest.mark.parametrize("text", ["3 months", "1y", "7 Years", "P1M", "P1Y", "10M", "6mo"])
def test_months_and_years_are_refused_with_the_way_out(text):
    with pytest.raises(InvalidArgument, match="write days"):
        parse_duration(text)


def test_a_retention_in_minutes_must_spell_them_out():
    assert Policy(retention="7 minutes") == Policy(retention="7min") == Policy(retention="PT7M")
    for bare in ("7m", "7 m", "\t7m\n", "7\xa0m", "7M", "and 7m"):
        assert not is_read({"retention": bare}) and not SCHEMA.is_valid({"retention": bare})


@settings(max_examples=300)
@given(st.timedeltas(timedelta(0), MAX_DURATION) | st.timedeltas(timedelta(0), timedelta(hours=3)))
def test_every_duration_that_is_printed_is_read(span):
    assert parse_duration(short_duration(span)) == span
    assert abs(parse_duration(spoken_span(span)) - span) <= timedelta(seconds=0.5)
    assert abs(parse_duration(brief(span.total_seconds())) - span) <= max(span / 10, timedelta(seconds=0.5))


PIECES = [
    *[
        "0",
        "1",
        "2.5",
        ",",
        ".",
        "and",
        "m",
        "M",
        "min",
        "Minutes",
        "h",
        "H",
        "hour",
        "d",
        "D",
        "days",
        "w",
        "ms",
        "s",
        "S",
        "us",
        "mm",
        "y",
        "P",
        "T",
        "1,000",
    ],
    " ",
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=5).map("".join), st.sampled_from(["waits", "retention"]))
def test_the_schema_and_the_reader_agree_on_durations(text, option):
    if SCHEMA.is_valid({option: text}) != is_read({option: text}):
        with pytest.raises(InvalidArgument):  # A pattern cannot add up, so only the upper limit may differ.
            parse_duration(text)
        assert sum(map(str.isdigit, text)) >= 3


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("yesterday", "2027-01-02T23:00"),
        ("Today", "2027-01-03T23:00"),
        ("tomorrow at 9am", "2027-01-05T08:00"),
        ("yesterday 14:30", "2027-01-03T13:30"),
        ("yesterday UTC", "2027-01-03T00:00"),
        ("2 hours ago", "2027-01-04T10:00"),
        ("2 days", "2027-01-02T12:00"),
        ("In 10 minutes", "2027-01-04T12:10"),
        ("1 hour from now", "2027-01-04T13:00"),
        ("9:15", "2027-01-04T08:15"),
        ("2027/01/03 14:00", "2027-01-03T13:00"),
        ("25.12.2026", "2026-12-24T23:00"),
        ("12/25/2026 1:30 PM", "2026-12-25T12:30"),
        ("Dec 30", "2026-12-29T23:00"),
        ("3 January 2027", "2027-01-02T23:00"),
        ("Sun, 03 Jan 2027 13:00:00 GMT", "2027-01-03T13:00"),
        ("Sun Jan  3 13:00:00 CET 2027", "2027-01-03T12:00"),
        ("2027-01-03 13:00 UTC+2", "2027-01-03T11:00"),
        ("2026-10-25 02:30 CEST", "2026-10-25T00:30"),
        ("2026-10-25 02:30 CET", "2026-10-25T01:30"),
    ],
)
def test_a_time_is_read_as_people_write_it(text, utc):
    assert parse_moment(text, NOW, BERLIN) == datetime.fromisoformat(f"{utc}Z")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("01/02/2027", "either number could be the month"),
        ("2027-01-04T13:00 01:00", "two times of day"),
        ("2026-10-25 02:30", "The clocks change"),
        ("2027-03-28 02:30", "The clocks change"),
        ("2027-01-04 13:00 CST", "CST is not the name of the time in Europe/Berlin"),
        *[(each, "Expected a time") for each in ("", "5", "2027", "1/2/27", "monday", "5mm", "Jan 45", "2027-13-01")],
        *[(each, "Expected a time") for each in ("2027-02-30", "25:00", "Jan 4 13", "in 2h ago")],
    ],
)
def test_a_time_that_would_be_a_guess_is_refused(text, cause):
    with pytest.raises(InvalidArgument, match=cause):
        parse_moment(text, NOW, BERLIN)


def test_where_no_zone_is_in_force_a_time_must_name_its_own():
    assert parse_moment("2027-01-04 12:00:00 UTC", NOW, None) == NOW
    with pytest.raises(InvalidArgument, match="zone of '2027-01-04 12:00' is not known"):
        parse_moment("2027-01-04 12:00", NOW, None)


@settings(max_examples=300)
@given(st.integers(-150 * 86_400, 150 * 86_400) | st.integers(-86_400, 86_400), st.sampled_from(ZONES).map(ZoneInfo))
def test_every_time_that_is_printed_is_read(seconds, zone):
    at = NOW + timedelta(seconds=seconds)
    local, shared.zone = at.astimezone(zone), zone
    try:
        with_zone, without = words.when(at, NOW), output.moment(at)
    finally:
        shared.reset()
    for text in (spoken_moment(at, NOW, zone), with_zone, jsonable(at), local.isoformat(), f"{local:%F %T %Z}"):
        assert parse_moment(text, NOW, zone) == at, text
    if local.utcoffset() == local.replace(fold=1 - local.fold).utcoffset():
        assert parse_moment(without, NOW, zone) == at
    assert parse_moment(f"{local:%b %d, %H:%M %Z}", NOW, zone) == at.replace(second=0)
    midnight = local.replace(hour=0, minute=0, second=0, fold=0)
    for text in (f"{midnight:%A, %d %B %Y (%Z)}", f"{midnight:%b %d}", f"{midnight:%Y-%m-%d %Z}"):
        assert parse_moment(text, NOW, zone) == midnight, text
    assert abs(parse_moment(words.relative(at, NOW), NOW, zone) - at) <= abs(at - NOW) / 2


@settings(max_examples=400)
@given(
    st.lists(
        st.sampled_from(
            [
                *[
                    "2027",
                    "0001",
                    "9999",
                    "01",
                    "31",
                    ":",
                    "-",
                    "+",
                    "/",
                    ".",
                    "Jan",
                    "T",
                    "Z",
                    "UTC",
                    "pm",
                    "today",
                    "99h",
                ],
                " ",
            ]
        ),
        max_size=9,
    )
)
def test_any_text_is_a_time_or_a_clear_error(pieces):
    try:
        assert parse_moment("".join(pieces), NOW, BERLIN).tzinfo is UTC
    except InvalidArgument as error:
        assert str(error).endswith(".")


def test_every_status_and_reason_that_is_printed_is_read():
    assert [code_in(status_words(each)) for each in Status] == list(Status)
    assert [code_in(each.replace("_", " ").capitalize()) for each in Reason] == list(Reason)


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ({"only": {"statuses": ["404", "5xx"]}}, {"only": {"statuses": [404, "500-599"]}}),
        ({"only": {"statuses": ["HTTP 503", "500 \u2013 502"]}}, {"only": {"statuses": [503, "500-502"]}}),
        ({"never": {"statuses": 404, "kinds": "Rate limit"}}, {"never": {"statuses": [404], "kinds": ["rate_limit"]}}),
        ({"only": {"kinds": [f"{each} errors" for each in ErrorKind]}}, {"only": {"kinds": list(ErrorKind)}}),
        ({"waits": "10m", "undo_on": "failed"}, {"waits": ["10m"], "undo_on": ["failed"]}),
    ],
)
def test_a_policy_is_read_as_people_write_it_and_the_schema_agrees(written, plain):
    assert parse_policy(json.dumps(written), "json") == Policy(**written) == Policy(**plain)
    SCHEMA.validate(written)


@pytest.mark.parametrize("wrong", ["6xx", "50x", "5", "404,503", "5xx-599", True])
def test_a_status_that_is_none_is_refused_by_the_reader_and_the_schema(wrong):
    assert not is_read({"only": {"statuses": wrong}}) and not SCHEMA.is_valid({"only": {"statuses": wrong}})


def test_a_steps_rule_is_read_like_a_policy():
    assert ErrorRule(statuses="5xx", wait="10 minutes") == ErrorRule(statuses=["500-599"], wait="10m")


@pytest.mark.parametrize(
    ("cron", "tick"),
    [
        ("@hourly", "2027-01-04T13:00"),
        ("@daily", "2027-01-05"),
        ("@midnight", "2027-01-05"),
        ("@weekly", "2027-01-10"),
        ("@monthly", "2027-02-01"),
        ("@yearly", "2028-01-01"),
        ("@Annually", "2028-01-01"),
    ],
)
def test_cron_knows_the_nicknames_of_crontab(cron, tick):
    assert Schedule(cron=cron).tick_after(NOW, NOW) == datetime.fromisoformat(tick).replace(tzinfo=UTC)


def test_cron_with_six_fields_is_refused_but_a_stored_one_still_ticks():
    six = {"cron": "0 9 * * * *"}
    for write in (lambda: Schedule(**six), lambda: flow_from_dict({"name": "a", "steps": [], "schedule": six})):
        with pytest.raises(InvalidArgument, match="has six fields"):
            write()
    assert Schedule.model_validate(six).tick_after(NOW, NOW) == NOW + timedelta(minutes=9)
    with pytest.raises(InvalidArgument, match="the nicknames are @yearly"):
        Schedule(cron="@reboot")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_policy_that_is_shown_as_toml_reads_back_whatever_the_encoding_of_the_output(tmp_path, encoding):
    (tmp_path / "policy.toml").write_text('name = "café \\\\ 支払い 🚚"', "utf-8")
    command = [sys.executable, "-m", "rerun_ledger.adapters.cli", "policy", "show", "policy.toml", "--toml"]
    with open(tmp_path / "shown.toml", "wb") as file:
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": encoding}, stdout=file, check=True)
    assert load_policy(tmp_path / "shown.toml") == Policy(name="café \\ 支払い 🚚")
