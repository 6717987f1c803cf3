"""The processes and the servers, and what can befall them."""

import multiprocessing
import os
import signal
import time
from contextlib import ExitStack, suppress

from support.proxy import Proxy
from support.servers import Postgres

from .workload import executor, host_caller, plain_caller, play, worker

ROLES = [worker, worker, worker, executor, plain_caller, host_caller]


class Crew:
    """The processes. One that is dead is replaced."""

    def __init__(self, plan):
        self._spawner, self._plan = multiprocessing.get_context("forkserver"), plan
        self._spawner.set_forkserver_preload(["rerun_ledger"])
        self._processes, self._thaw_at = [None] * len(ROLES), {}
        self.crashed = []  # The roles of those that an exception ended.

    def replace_and_resume(self):
        for place, process in enumerate(self._processes):
            if process is None or not process.is_alive():
                if process and process.exitcode > 0:
                    self.crashed.append(ROLES[place].__name__)
                self._processes[place] = self._spawner.Process(target=play, args=(ROLES[place], self._plan))
                self._processes[place].start()
            elif self._thaw_at.get(process, float("inf")) < time.monotonic():
                del self._thaw_at[process]
                self._signal(place, signal.SIGCONT)

    def kill(self, place):
        self._signal(place, signal.SIGKILL)

    def freeze(self, place, seconds):
        self._signal(place, signal.SIGSTOP)
        self._thaw_at[self._processes[place]] = time.monotonic() + seconds

    def dismiss(self):
        for process in filter(None, self._processes):
            process.kill()
            process.join()

    def _signal(self, place, number):
        if self._processes[place].is_alive():
            with suppress(ProcessLookupError):
                os.kill(self._processes[place].pid, number)


class _Address(Proxy):
    def _accept(self):
        """A server that is going down may drop a connection as it is linked, which must not end the accepting."""
        while self._listener.fileno() != -1:
            super()._accept()


class Cluster(ExitStack):
    """A primary with a synchronous standby, behind one address."""

    def __init__(self, far):
        super().__init__()
        self._far = far

    def __enter__(self):
        settings = {"wal_keep_size": "1GB", "wal_retrieve_retry_interval": "100ms"}
        settings["idle_in_transaction_session_timeout"] = "10s"  # A host's, whose connection went silent.
        with ExitStack() as stack:
            self._primary = stack.enter_context(Postgres(self._far, **settings))
            self._standby = stack.enter_context(self._primary.standby(synchronous=True))
            self._proxy = stack.enter_context(_Address(self._primary.port))
            self.push(stack.pop_all())
        self.url = self._proxy.url(self._primary.url)
        return self

    @property
    def direct_url(self):
        return self._primary.url

    def restart(self):
        self._primary.restart()

    def silence(self):
        self._proxy.silence()

    def failover(self):
        """The address leads to the standby a moment before that is promoted."""
        self._primary.stop()
        self._primary, self._proxy.target = self._standby, self._standby.port
        self._primary.promote()
        self._standby = self.enter_context(self._primary.standby(synchronous=True))
