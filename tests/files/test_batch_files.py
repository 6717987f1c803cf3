import io
import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerun_ledger import InvalidArgument
from rerun_ledger.adapters.files import batches
from rerun_ledger.adapters.files.batches import read_batch

ORDERS = [{"id": 1, "note": "café\u2028"}, {"id": "b", "total": 19.9}]
LINES = [json.dumps(order, ensure_ascii=False) for order in ORDERS]


def read(text, name="orders", id_field=None, encoding="utf-8"):
    return read_batch(io.BytesIO(text.encode(encoding)), name, id_field)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        "\r\n".join(["", *LINES, "  ", ""]),
        "\r".join(LINES),
        "\n\ufeff".join(LINES),
        "\n".join(json.dumps(order, indent=2) for order in ORDERS),
        json.dumps(ORDERS),
        json.dumps(ORDERS, indent=2) + "\n",
    ],
    ids=["lines", "windows", "old-mac", "joined", "jq", "array", "indented-array"],
)
def test_a_batch_reads_the_same_however_it_was_saved(text, encoding):
    assert read(text, id_field="id", encoding=encoding) == (ORDERS, ["1", "b"])


def test_lines_that_are_arrays_are_one_input_each():
    assert read("[1, 2]\n[3]\n").inputs == [[1, 2], [3]]
    assert read("[[1, 2]\n, [3]]\n").inputs == [[1, 2], [3]]


def test_a_lone_array_in_a_json_lines_file_is_ambiguous():
    with pytest.raises(InvalidArgument, match="one input or a list"):
        read("[1, 2]\n", "orders.jsonl")


def test_an_empty_array_has_no_inputs_but_an_empty_file_is_refused():
    assert read("[ ]").inputs == []
    with pytest.raises(InvalidArgument, match="it is empty"):
        read("\n")


@pytest.mark.parametrize("form", ["{{}}\n\n{}\n{{}}\n", "[\n{{}},\n{},\n{{}}]"], ids=["lines", "array"])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('{"total": 1', "not JSON"),
        ("{'total': 1}", "not JSON"),
        ("// note", "found '// note"),
        ("{} {}", "expected"),
        ("007", "expected"),
        ('{"total": NaN}', "NaN is not JSON"),
        ('{"total": 1e400}', "1e400 would be stored as inf"),
        ('{"total": 1e-400}', "would be stored as 0.0"),
        ('{"total": 1e99999999999999999999}', "would be stored as inf"),
        ('{"total": 12345678901234567.89}', "would be stored as"),
        ('{"total": 18446744073709551616}', "past 64 bits"),
        ('{"total": 1, "total": 2}', "'total' is given twice"),
        ('{"note": "\\ud800"}', "input.note has a lone surrogate"),
        pytest.param("[" * 101 + "]" * 101, "nested more than 100 deep", id="deep"),
        pytest.param("[" * 100_000, "nested more than 100 deep", id="very-deep"),
    ],
)
def test_a_bad_line_is_named(form, bad, message):
    with pytest.raises(InvalidArgument, match=f"orders, line 3: .*{message}.*Nothing was started"):
        read(form.format(bad))


@pytest.mark.parametrize("text", ['[{"a": 1},\n{"a": 2}', '[{"a": 1},\n', "[\n1] 2"])
def test_an_array_that_is_cut_off_or_runs_on_is_refused(text):
    with pytest.raises(InvalidArgument, match="line 2"):
        read(text)


@pytest.mark.parametrize(
    ("second", "message"), [('{"Id": 2}', "no field 'id'"), ("[]", "no field"), ('{"id": true}', "must be text")]
)
def test_every_input_needs_a_usable_id(second, message):
    with pytest.raises(InvalidArgument, match=f"line 2: .*{message}"):
        read('{"id": 1}\n' + second, id_field="id")


def test_a_batch_past_a_limit_is_refused(monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCH_EXECUTIONS", 3)
    monkeypatch.setattr(batches, "DEFAULT_MAX_BATCH_BYTES", 20)
    assert read("1\n2\n3").inputs == [1, 2, 3]
    with pytest.raises(InvalidArgument, match="line 4: a batch is at most 3"):
        read("1\n2\n3\n4")
    with pytest.raises(InvalidArgument, match="limit of 20 bytes"):
        read(" " * 21)


@given(st.from_regex(r"-?(0|[1-9][0-9]{0,22})(\.[0-9]{1,20})?(e-?[0-9]{1,3})?", fullmatch=True))
def test_a_number_is_read_exactly_or_refused(number):
    try:
        [value] = read(number).inputs
    except InvalidArgument as error:
        assert "line 1" in str(error)
    else:
        assert Decimal(repr(value)) == Decimal(number)


values = st.recursive(
    st.none() | st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@given(st.lists(values, min_size=2, max_size=4), st.sampled_from([None, 1]))
def test_any_values_come_back_from_lines_and_from_an_array(inputs, indent):
    assert read("\n".join(json.dumps(each, ensure_ascii=False) for each in inputs)).inputs == inputs
    assert read(json.dumps(inputs, indent=indent)).inputs == inputs


@settings(max_examples=400)
@given(st.binary(max_size=30) | st.text('[]{},:"\n 01e.-\\a', max_size=20).map(str.encode))
def test_any_bytes_are_a_batch_or_a_clear_error(data):
    try:
        inputs = read_batch(io.BytesIO(data), "orders").inputs
    except InvalidArgument as error:
        assert str(error).endswith("Nothing was started.")
    else:
        assert read(json.dumps(inputs)).inputs == inputs
