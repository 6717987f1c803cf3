"""What the ledger asks of the framework that it lives in. These are the answers where there is none."""

import os
from contextlib import AbstractContextManager

import sqlalchemy as sa

from ..following.targets import ALERT_VARIABLE


class Framework:
    def transaction(self) -> AbstractContextManager[sa.Connection] | None:
        """The one that the calling thread has open. Starts and signals join it, as with `within=`."""
        return None

    def refusal_to_write(self) -> str | None:
        """Why the ledger's own connections could not commit for the calling thread now."""
        return None

    def prepare_to_work(self, by: str | None = None) -> None:
        """This process is about to run steps. `by` deploys the flows that the framework has found."""

    def most_at_once(self, wanted: int) -> int:
        """Of a worker's attempts, and of its sync steps."""
        return wanted

    def alert_urls(self) -> list[str]:
        return os.environ.get(ALERT_VARIABLE, "").split()
