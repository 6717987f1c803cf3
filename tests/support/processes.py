"""Real processes for tests, forked so that they can run a test's own closures."""

import multiprocessing
import threading
from contextlib import contextmanager

from rerun_ledger import Ledger

forked = multiprocessing.get_context("fork")


@contextmanager
def process(target, *args):
    """Killed on exit, if it is still there."""
    child = forked.Process(target=target, args=args)
    child.start()
    try:
        yield child
    finally:
        child.kill()
        child.join()


def exit_code(target, *args):
    with process(target, *args) as child:
        child.join()
        return child.exitcode


def drain_flows(url, flows, clock=None, lease=30):
    with Ledger(url, clock=clock, lease=lease) as ledger:
        for flow in flows:
            ledger.register(flow)
        ledger.drain()


class Gate:
    """Holds a step until the test lets it through."""

    def __init__(self):
        self._reached, self._open = threading.Semaphore(0), threading.Event()

    def hold(self):
        self._reached.release()
        assert self._open.wait(120)

    def wait_until_reached(self, times=1):
        for _ in range(times):
            assert self._reached.acquire(timeout=120)

    def open(self):
        self._open.set()


class CallLog:
    """Lines that any process can add, and that survive its being killed."""

    def __init__(self, path):
        self._path = path
        path.touch()

    def add(self, *words):
        with self._path.open("a") as file:
            file.write(" ".join(map(str, words)) + "\n")

    def lines(self):
        return self._path.read_text().splitlines()
