"""Checking the history, and remaking what is derived from it."""

from ..audit.chain import head_text, parse_head
from ..audit.log import Log, Progress, no_progress
from ..audit.rebuilding import Rebuild, Rebuilt
from ..audit.verifying import Verification, verify
from .exporting import Exporting
from .questioning import Questioning


class Auditing(Exporting, Questioning):
    def head(self) -> str:
        """A digest of the whole log so far. Keep it elsewhere, and later give it to `verify` as the anchor."""
        return head_text(self._store.application.recorder.durable_head())

    def verify(self, anchor: str | None = None, progress: Progress | None = None) -> Verification:
        """Checks the hash chain, the payloads and the projections, and decides every decision again.

        It only reads, and sees one moment of the ledger however much is written meanwhile.
        """
        head, staged = None if anchor is None else parse_head(anchor), self._staged
        now = None if staged else self.now()
        return verify(Log(self._store.database), head, progress or no_progress, now, self._has_payloads)

    def rebuild(self, progress: Progress | None = None) -> Rebuilt:
        """Remakes the lists, counts and due work from the log. Workers may keep running."""
        return Rebuild(self._store, progress or no_progress).run()
