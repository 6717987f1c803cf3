import itertools
from datetime import datetime

import pytest

from rerun_ledger import BatchTooLarge, Conflict, InvalidArgument, Ledger, ManualClock, UnknownExecution, UnknownFlow
from rerun_ledger.adapters.ledger.starting import MAX_BATCH_EXECUTIONS
from support.flows import Script, events


@pytest.fixture(autouse=True)
def orders(ledger):
    ledger.register(Script().flow)


def test_the_same_id_and_input_is_a_no_op_whatever_the_key_order(ledger):
    assert ledger.start("orders", {"a": 1, "b": 2}, id="order-1") == "order-1"
    assert ledger.start("orders", {"b": 2, "a": 1}, id="order-1") == "order-1"
    assert events(ledger) == ["ExecutionStarted"]


@pytest.mark.parametrize("other", [2, True, "1", [1]])
def test_the_same_id_with_another_input_is_a_conflict(ledger, other):
    ledger.start("orders", 1, id="order-1")
    with pytest.raises(Conflict, match="another input"):
        ledger.start("orders", other, id="order-1")
    assert ledger.get("order-1").input == 1


def test_starting_needs_none_of_the_flows_code(ledger, url, clock):
    with Ledger(url, clock=clock) as web_process:
        id = web_process.start("orders", {"quantity": 2}, labels={"tenant": "acme"})
    ledger.drain()
    assert (ledger.get(id).status, ledger.get(id).labels) == ("succeeded", {"tenant": "acme"})


@pytest.mark.parametrize(
    ("inputs", "ids", "message"),
    [
        ([1, float("nan")], None, r"inputs\[1\]"),
        ([1, 2], ["a"], "one id for each"),
        ([1, 2], map(str, itertools.count()), "one id for each"),
        ([1, 2], ["a", "a"], "given twice"),
        ([1, 2], ["a", "taken"], "already started"),
        ([1, 2], ["a", ""], "An id"),
        ({"a": 1}, None, "must be lists"),
        (None, None, "must be lists"),
        (iter(int, 1), None, f"{MAX_BATCH_EXECUTIONS:,}"),
    ],
)
def test_a_batch_starts_whole_or_not_at_all(ledger, inputs, ids, message):
    ledger.start("orders", 0, id="taken")
    with pytest.raises(InvalidArgument, match=message):
        ledger.start_many("orders", inputs, ids)
    assert [each.id for each in ledger.list()] == ["taken"]


def test_a_generator_is_refused_on_passing_the_size_limit_and_a_list_is_measured_whole(url, clock):
    inputs = ["12345678"] * 100  # Ten bytes each.
    generator = iter(inputs)
    with Ledger(url, clock=clock, max_batch_bytes=25) as ledger:
        for given, size in ((generator, 30), (inputs, 1000)):
            with pytest.raises(BatchTooLarge, match=f"is {size} bytes") as refused:
                ledger.start_many("orders", given)
            assert (refused.value.submitted, refused.value.permitted) == (size, 25)
        assert len(list(generator)) == 97 and ledger.list() == []


def test_a_batch_returns_its_ids_in_the_order_of_its_inputs(ledger):
    ids = ledger.start_many("orders", (number for number in range(12)))
    assert [ledger.get(id).input for id in ids] == list(range(12))
    assert ledger.start_many("orders", []) == []


@pytest.mark.parametrize("id", ["", "a\0b", "a\nb", "\ud800", "x" * 201, 7])
def test_an_id_must_be_short_printable_text(ledger, id):
    with pytest.raises(InvalidArgument, match="printable"):
        ledger.start("orders", id=id)
    for act in (ledger.get, ledger.cancel):
        with pytest.raises(UnknownExecution):
            act(id)


@pytest.mark.parametrize("id", ["f:orders", "ledger", 'a"b\\c', "'; DROP TABLE x; --", "%s :a ?", "größe 订单"])
def test_any_printable_id_is_only_an_id(ledger, url, clock, id):
    with Ledger(url, clock=clock) as other:
        other.start("orders", id=id)
    ledger.drain()
    assert [(each.id, each.status) for each in ledger.list()] == [(id, "succeeded")]


def test_an_unknown_flow_gets_the_nearest_name(ledger):
    with pytest.raises(UnknownFlow, match="Did you mean 'orders'"):
        ledger.start("order")


def test_a_naive_time_is_refused(ledger):
    naive = datetime(2027, 1, 4)  # noqa: DTZ001
    id = ledger.start("orders")
    for use in (ManualClock, lambda moment: ledger.get(id, at=moment), lambda moment: ledger.list(since=moment)):
        with pytest.raises(InvalidArgument, match="time zone"):
            use(naive)
