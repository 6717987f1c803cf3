"""What might hold up `start` in a service. Each runs in a process of its own, until `end` is called."""

import os
import signal
import time
from contextlib import contextmanager

import common

from rerun_ledger import Flow, Ledger

BUSY_STEPS = 8
BULK_EXECUTIONS = 2000

_on = common.mp.RawValue("b", False)  # It has no lock that a frozen process could hold.
_begin, _under_way = common.mp.Semaphore(0), common.mp.Semaphore(0)


def nothing(url, worker):
    _under_way.release()


def frozen_worker(url, worker):
    """Stops one worker again and again, so that it is caught at every point of its work."""
    _under_way.release()
    while _on.value:
        os.kill(worker, signal.SIGSTOP)
        time.sleep(0.5)
        os.kill(worker, signal.SIGCONT)
        time.sleep(0.05)


def busy_flow():
    flow = Flow("busy")

    @flow.step
    def compute(ctx):
        _under_way.release()
        while _on.value:
            pass

    return flow


def cpu_bound_steps(url, worker):
    with Ledger(url) as ledger:
        ledger.start_many("busy", range(BUSY_STEPS))


def bulk_action(url, worker):
    """Cancels and reruns a backlog in turn. No worker has its code, so only the action is added to the load."""
    flow = Flow("backlog")
    flow.use("elsewhere")
    with Ledger(url) as ledger:
        ledger.save_flow(flow, 0)
        ledger.start_many(flow.name, range(BULK_EXECUTIONS))
        _under_way.release()
        while _on.value:
            for act in (ledger.cancel_many, ledger.rerun_many):
                assert len(act(flow=flow.name)) == BULK_EXECUTIONS


BY_NAME = {"nothing": nothing, "frozen": frozen_worker, "cpu": cpu_bound_steps, "bulk": bulk_action}


@contextmanager
def prepared(name, url, worker):
    """Yields a function that begins the disturbance, and returns once it is under way. `worker` is a process id."""

    def disturb():
        _begin.acquire()
        BY_NAME[name](url, worker)

    def begin():
        _on.value = True
        _begin.release()
        assert _under_way.acquire(timeout=common.TIMEOUT)

    with common.workers(1, disturb) as [process]:
        yield begin
        process.join(common.TIMEOUT)
        assert process.exitcode == 0, f"the disturbance {name!r} failed"


def end():
    _on.value = False
