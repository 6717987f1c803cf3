"""Which steps of an execution have a recorded result, and how much of that a rerun keeps."""

from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from ..enums import Restart
from ..flow.definition import Checkpoint
from ..values.payloads import MAX_PAYLOAD_BYTES

MAX_EXECUTION_BYTES = 64 * 1024 * 1024
"""Of all the outputs that an execution keeps, which a worker holds in memory while it runs."""

_TOO_LARGE = (
    "With this output, those of the {} add up to {:,} bytes; the limit is {:,}. Store the data elsewhere and return "
    "a reference to it, or split the work among several executions."
)

Visit = tuple[str, int]
"""A step's name, and which arrival at it this is (1 for the first)."""


class Result(NamedTuple):
    output: bytes | None
    goto: str | None = None
    checkpoint: Checkpoint | None = None
    is_delay: bool = False
    is_background: bool = False


@dataclass(slots=True)
class Loop:
    items: bytes | None
    count: int
    checkpoint: Checkpoint | None
    began_in: int  # The version of the event that started it.
    done: int = 0
    size: int = 1  # Of its outputs so far, as one JSON array.
    outputs: dict[int, bytes | None] = field(default_factory=dict)  # By item. Resuming leaves most of them unread.

    def add(self, output: bytes | None) -> None:
        self.outputs[self.done] = output
        self.count_in(1, len(output or b"null"))

    def count_in(self, items: int, size: int) -> None:
        self.done, self.size = self.done + items, self.size + size + items

    @property
    def closes_on_unread_items(self) -> bool:
        """Whether the next item is the last, and the outputs of earlier ones have to be read for it."""
        return self.done + 1 == self.count and len(self.outputs) < self.done and self.items is not None


class Progress:
    def __init__(self) -> None:
        self.results: dict[Visit, Result] = {}  # In the order they were recorded.
        self.loops: dict[Visit, Loop] = {}  # Those with items left.
        self.size = 0  # Of the results' outputs.

    def close_loop_if_done(self, visit: Visit) -> None:
        loop = self.loops[visit]
        if loop.done == loop.count:
            joined = loop.items and b"[%b]" % b",".join(loop.outputs[item] or b"null" for item in range(loop.count))
            self.results[visit] = Result(joined, checkpoint=loop.checkpoint)
            self.size += len(joined or b"")
            del self.loops[visit]

    def refusal_of(self, output: bytes, visit: Visit, is_item: bool) -> str | None:
        """Why the output cannot be kept. What passed a limit under a release that had none goes on."""
        before, added = self.loops[visit].size if is_item else 0, len(output) + is_item
        if is_item and before <= MAX_PAYLOAD_BYTES < before + added:
            return _TOO_LARGE.format("loop", before + added, MAX_PAYLOAD_BYTES)
        before += self.size
        if before <= MAX_EXECUTION_BYTES < before + added:
            return _TOO_LARGE.format("execution", before + added, MAX_EXECUTION_BYTES)
        return None

    def last_checkpoint(self, for_recovery: bool) -> tuple[int, str] | None:
        """How many results lie up to the last usable checkpoint, and its step."""
        found = None
        for count, ((step, _), result) in enumerate(self.results.items(), 1):
            if result.checkpoint == "rerun" or (result.checkpoint and for_recovery):
                found = count, step
        return found

    def lacks_checkpoint(self, restart: Restart, for_recovery: bool = False) -> bool:
        return restart is Restart.CHECKPOINT and self.last_checkpoint(for_recovery) is None

    def reusable(self, restart: Restart, for_recovery: bool) -> int:
        if restart is Restart.FAILED_STEP:
            return len(self.results)
        checkpoint = self.last_checkpoint(for_recovery) if restart is Restart.CHECKPOINT else None
        return checkpoint[0] if checkpoint else 0

    def steps_after(self, count: int) -> tuple[str, ...]:
        """The steps whose work is done again when only `count` results are kept."""
        dropped = islice(self.results.items(), count, None)
        whole = [step for (step, _), result in dropped if not result.is_delay]
        begun = [step for (step, _), loop in self.loops.items() if loop.done]
        return tuple(dict.fromkeys(whole + begun))

    def keep(self, count: int) -> None:
        self.results = dict(islice(self.results.items(), count))
        self.loops, self.size = {}, sum(len(result.output or b"") for result in self.results.values())

    def erase(self) -> None:
        self.size = 0
        self.results = {visit: result._replace(output=None) for visit, result in self.results.items()}
        for loop in self.loops.values():
            loop.items, loop.outputs = None, {}
