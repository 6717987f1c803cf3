"""What the three aggregates share: a stream, a version, and a fold over their events."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self, TypeVar

from .errors import DamagedLog
from .events import Event, Recorded

Fold = TypeVar("Fold", bound=Callable[..., None])


def folds(*events: type[Event]) -> Callable[[Fold], Fold]:
    """Marks the function that applies these events."""

    def mark(method: Fold) -> Fold:
        vars(method)["events"] = events
        return method

    return mark


def folds_in(*namespaces: object) -> dict[type[Event], Callable[[Any, Any, Recorded], None]]:
    """The marked functions of these modules or classes, by event."""
    return {event: fold for each in namespaces for fold in vars(each).values() for event in getattr(fold, "events", ())}


class Aggregate:
    """State that changes only by applying recorded events."""

    prefix: ClassVar[str]
    last_position: int  # Of its newest event. Negative if this process recorded that, and has not read it back.
    _folds: ClassVar[dict[type[Event], Callable[[Any, Any, Recorded], None]]]

    def __init_subclass__(cls) -> None:
        cls._folds = vars(cls).get("_folds") or folds_in(cls)

    def __init__(self, id: str) -> None:
        self.id = id
        self.stream = self.prefix + id
        self.version = self.last_position = 0

    def apply(self, recorded: Recorded) -> None:
        event = recorded.event
        try:
            self._folds[type(event)](self, event, recorded)
        except (LookupError, AttributeError, AssertionError) as error:
            raise DamagedLog(
                f"The {type(event).__name__} at position {recorded.position} does not fit the events before "
                "it. Run `rerun-ledger verify`, and restore from a backup."
            ) from error
        self.version, self.last_position = recorded.originator_version, recorded.position

    @classmethod
    def fold(cls, state: Self | None, history: Iterable[Recorded]) -> Self | None:
        for recorded in history:
            state = state or cls(recorded.originator_id.removeprefix(cls.prefix))
            state.apply(recorded)
        return state

    @classmethod
    def of(cls, history: Iterable[Recorded]) -> Self:
        """From a history that has at least one event."""
        state = cls.fold(None, history)
        assert state is not None
        return state

    @classmethod
    def id_in(cls, stream: str) -> str | None:
        """The id, if the stream is one of this kind of aggregate."""
        return stream.removeprefix(cls.prefix) if stream.startswith(cls.prefix) else None
