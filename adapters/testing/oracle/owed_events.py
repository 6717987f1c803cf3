"""Events that another event calls for in the same commit."""

from ....domain.events import Event
from . import Violation, require


class OwedEvents:
    """Each is known by its type, and by the execution that calls for it, if one does."""

    def __init__(self) -> None:
        self._owed: list[tuple[type[Event], str | None]] = []

    def owe(self, event: type[Event], id: str | None, times: int = 1) -> None:
        self._owed += [(event, id)] * times

    def is_owed(self, event: Event, id: str | None) -> bool:
        return (type(event), id) in self._owed

    def see(self, event: Event, id: str | None) -> None:
        require(self.is_owed(event, id), f"Nothing called for this {type(event).__name__}.")
        self._owed.remove((type(event), id))

    def check_none_owed(self) -> None:
        for event, id in self._owed:
            raise Violation(f"What happened to {id or 'the flow'} called for {event.__name__}, and none was recorded.")
