import pytest

from rerun_ledger import Ledger, ManualClock
from support.flows import START
from support.history import write_every_event


@pytest.fixture(scope="session")
def every_event_export(tmp_path_factory):
    folder, clock = tmp_path_factory.mktemp("every-event"), ManualClock(START)
    with Ledger(f"sqlite:///{folder}/ledger.db", clock=clock) as ledger:
        write_every_event(ledger, clock)
        ledger.export(folder / "export.jsonl")
    return folder / "export.jsonl"


@pytest.fixture
def busy_ledger(ledger, clock):
    write_every_event(ledger, clock)
    return ledger
