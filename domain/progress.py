"""Which steps of an execution have a recorded result, and how much of that a rerun keeps."""

from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from .definition import Checkpoint
from .vocabulary import Restart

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
    outputs: list[bytes | None] = field(default_factory=list)


class Progress:
    def __init__(self) -> None:
        self.results: dict[Visit, Result] = {}  # In the order they were recorded.
        self.loops: dict[Visit, Loop] = {}  # Those with items left.

    def close_loop_if_done(self, visit: Visit) -> None:
        loop = self.loops[visit]
        if len(loop.outputs) == loop.count:
            joined = b"[%b]" % b",".join(output or b"null" for output in loop.outputs)
            self.results[visit] = Result(joined if loop.items else None, checkpoint=loop.checkpoint)
            del self.loops[visit]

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
        begun = [step for (step, _), loop in self.loops.items() if loop.outputs]
        return tuple(dict.fromkeys(whole + begun))

    def keep(self, count: int) -> None:
        self.results = dict(islice(self.results.items(), count))
        self.loops = {}

    def erase(self) -> None:
        self.results = {visit: result._replace(output=None) for visit, result in self.results.items()}
        for loop in self.loops.values():
            loop.items, loop.outputs = None, [None] * len(loop.outputs)
