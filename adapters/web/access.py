"""Who is asking, and what their role allows."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from starlette.requests import Request

from ...domain.errors import InvalidArgument, nearest_or_all
from ...domain.names import checked_labels, checked_name, label_text
from ...domain.scope import Scope


class Role(StrEnum):
    """Each may do all that the ones before it may."""

    AUDITOR = "auditor"  # Reads, verifies and exports.
    OPERATOR = "operator"  # Starts executions, and acts on them short of a purge.
    ADMIN = "admin"  # Changes settings and purges.

    def covers(self, needed: "Role") -> bool:
        roles = list(Role)
        return roles.index(self) >= roles.index(needed)


@dataclass(frozen=True, init=False)
class User:
    """`name` is recorded as the actor of all that this user does.

    flows: they see and change only these; with an empty list, nothing.
    labels: they see and change only executions that have all of these.
    """

    name: str
    role: Role
    flows: tuple[str, ...] | None
    labels: Mapping[str, str] | None = field(hash=False)

    def __init__(
        self, name: str, role: Role | str, flows: Iterable[str] | None = None, labels: Mapping[str, str] | None = None
    ) -> None:
        if role not in list(Role):
            hint = nearest_or_all(str(role), list(Role))
            raise InvalidArgument(f"Unknown role {role!r}.{hint}")
        object.__setattr__(self, "name", checked_name(name, "A user's name"))
        object.__setattr__(self, "role", Role(role))
        object.__setattr__(self, "flows", None if flows is None else _checked_flows(flows))
        object.__setattr__(self, "labels", checked_labels(labels))
        if labels is not None and not labels:
            raise InvalidArgument("labels is empty, which every execution would match. For no limit, leave it out.")

    @property
    def scope(self) -> Scope | None:
        """None for a user of the whole ledger."""
        if self.flows is None and self.labels is None:
            return None
        return Scope(None if self.flows is None else frozenset(self.flows), self.labels)

    @property
    def scope_text(self) -> str:
        flows = [] if self.flows is None else [f"flows: {', '.join(self.flows) or 'none'}"]
        return "; ".join([*flows, *(label_text(*label) for label in (self.labels or {}).items())])


def _checked_flows(flows: Iterable[str]) -> tuple[str, ...]:
    if isinstance(flows, str | Mapping) or not isinstance(flows, Iterable):
        raise InvalidArgument(f'flows must be a list of names, such as ["orders"]; got a {type(flows).__name__}.')
    return tuple(sorted({checked_name(each, "A flow's name") for each in flows}))


Identify = Callable[[Request], User | Awaitable[User | None] | None]
"""Names the user behind a request, or returns None for a stranger. It may be sync or async."""
