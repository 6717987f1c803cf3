"""What a route is given: the ledger, the user whose role was checked, and the way to write addresses."""

import threading
from collections.abc import Awaitable, Callable
from datetime import tzinfo
from typing import Annotated, Any, cast
from urllib.parse import quote, urlencode

from fastapi import Depends, Path, Query
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse

from ...domain.errors import LedgerError, OutsideScope
from ...domain.scope import Scope
from ...projections.views.records import Summary
from ...scheduler.commands.executions import ALREADY_DONE, BulkResult
from ..audit.verifying import Verification
from ..ledger import Ledger, core_of
from ..scopes.view import WHOLE_LEDGER, ScopedLedger
from ..sql.queries.list_queries import MAX_PAGE, Filter
from ..telemetry.metrics import LedgerCollector
from .access import Identify, Role, User

MOST_AT_ONCE = MAX_PAGE
"""Executions to one bulk action, so that it ends well within a proxy's patience."""

_ACTIONS = ("rerun", "replay", "undo", "cancel", "resolve", "preserve", "release", "purge")
_PLACEHOLDER = "-"
_WHO_MAY = {
    Role.OPERATOR: "Only an operator or an admin can act on executions",
    Role.ADMIN: "Only an admin can change settings or purge",
}


class Console:
    """One app's settings. It hands the ledger out only as a user may have it."""

    def __init__(self, ledger: Ledger, identify: Identify, zone: tzinfo) -> None:
        self._ledger, self._collector = ledger, LedgerCollector(ledger)
        self.identify, self.zone = identify, zone
        self.signs_in = False  # It has sign-in pages of its own, having no host.
        self.public_url: str | None = None  # Where it has no host, and was told.
        self.verifying = threading.Lock()

    def ledger_for(self, user: User | None) -> Ledger:
        """A stranger's has nothing in it."""
        scope = user.scope if user else Scope(flows=frozenset())
        return self._ledger if scope is None else cast(Ledger, ScopedLedger(self._ledger, scope))

    def collector_for(self, user: User | None) -> LedgerCollector:
        if user is None or user.scope:
            raise OutsideScope(WHOLE_LEDGER)
        return self._collector

    def has_archive(self) -> bool:
        return core_of(self._ledger).store.archive.exists()

    def is_healthy(self) -> bool:
        try:
            self._ledger.head()
        except LedgerError:
            return False
        return True


class RequestContext:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.console: Console = request.app.state.console
        self.zone: tzinfo = self.console.zone
        self.user: User | None = getattr(request.state, "ledger_user", None)
        self.ledger: Ledger = self.console.ledger_for(self.user)
        self.root = quote(request.scope.get("root_path", "").rstrip("/"))

    @property
    def by(self) -> str:
        assert self.user is not None
        return self.user.name

    @property
    def is_scoped(self) -> bool:
        return isinstance(self.ledger, ScopedLedger)

    @property
    def is_https(self) -> bool:
        """Anyone's header is believed, since a false one only keeps cookies from its own sender."""
        forwarded = self.request.headers.get("x-forwarded-proto", "").partition(",")[0]
        return "https" in (self.request.scope["scheme"], forwarded, (self.console.public_url or "").partition(":")[0])

    @property
    def form(self) -> FormData:
        form: FormData = self.request.state.ledger_form
        return form

    @property
    def note(self) -> str | None:
        return self.field("note").strip() or None

    def field(self, name: str) -> str:
        return str(self.form.get(name, ""))

    def barred_from(self, needed: Role, method: str | None = None) -> str | None:
        """Why this user cannot do what needs that role, and that method of the ledger; None if they can."""
        assert self.user is not None
        if needed is not Role.AUDITOR and self.ledger.read_only:
            return "This console reads the ledger and cannot change it."
        if not self.user.role.covers(needed):
            return f"{_WHO_MAY[needed]}; you are an {self.user.role}."
        return self.ledger.refusal(method) if method and isinstance(self.ledger, ScopedLedger) else None

    def offers(self, method: str) -> bool:
        """Whether the user's scope has that method of the ledger. A page leaves out what it has not."""
        return self.barred_from(Role.AUDITOR, method) is None

    def has_page_of(self, flow: str) -> bool:
        return not isinstance(self.ledger, ScopedLedger) or self.ledger.has_page_of(flow)

    def require(self, needed: Role, method: str | None = None) -> None:
        if refusal := self.barred_from(needed, method):
            raise HTTPException(403, refusal)

    def url(self, path: str = "", **query: Any) -> str:
        given = {name: value for name, value in query.items() if value not in (None, "", [])}
        return f"{self.root}/{path}" + (f"?{urlencode(given, doseq=True)}" if given else "")

    def url_of(self, collection: str, name: str, tail: str = "", **query: Any) -> str:
        """Browsers and proxies rewrite slashes and dots in a path, so such a name travels in the query."""
        if "/" in name or "\\" in name or not name.strip("."):
            return self.url(f"{collection}/{_PLACEHOLDER}{tail}", exact=name, **query)
        return self.url(f"{collection}/{quote(name, safe='')}{tail}", **query)

    def page(self, filter: Filter, limit: int, after: int | None, oldest_first: bool) -> tuple[list[Summary], bool]:
        """The rows, and whether more follow."""
        rows = self.ledger.list(limit=limit + 1, after=after, oldest_first=oldest_first, **filter)
        return rows[:limit], len(rows) > limit

    @property
    def has_archive(self) -> bool:
        return self.console.has_archive()

    def matching(
        self, action: str, filter: Filter, after: int | None, begun_by: int | None = None
    ) -> tuple[list[str], int | None]:
        """As many of the oldest as one action takes, and the position that the rest come after.

        `begun_by` is a position that keeps later ones out, such as the replays that an earlier turn started.
        """
        if action in ("preserve", "purge") and self.has_archive:
            return self._matching_with_archived(action, filter)
        rows = self.ledger.list(limit=MOST_AT_ONCE, after=after, oldest_first=True, **filter)
        if len(rows) == MOST_AT_ONCE:
            rows += self.ledger.list(limit=1, after=rows[-1].position, oldest_first=True, **filter)
        rows = [row for row in rows if begun_by is None or row.position <= begun_by]
        return [row.id for row in rows[:MOST_AT_ONCE]], rows[-2].position if len(rows) > MOST_AT_ONCE else None

    def _matching_with_archived(self, action: str, filter: Filter) -> tuple[list[str], int | None]:
        """No list has those, so a dry run finds them. Any that is done drops out of the next turn."""
        act = self.ledger.purge_many if action == "purge" else self.ledger.preserve_many
        # Without a note, a purge would be due again for each that has one of an earlier turn.
        results = act(dry_run=True, everything=True, note="any", **filter)
        accepted = [each.id for each in results if each.done]
        refused = [each.id for each in results if not each.done and each.reason != ALREADY_DONE]
        return [*accepted, *refused][:MOST_AT_ONCE], 1 if len(accepted) > MOST_AT_ONCE else None

    def act_on_many(self, action: str, ids: list[str], **options: Any) -> list[BulkResult]:
        if action not in _ACTIONS or len(ids) > MOST_AT_ONCE:
            raise HTTPException(422, f"Choose one of {', '.join(_ACTIONS)}, and at most {MOST_AT_ONCE:,} executions.")
        if action in ("preserve", "release", "purge"):
            self.require(Role.ADMIN)
        act: Callable[..., list[BulkResult]] = getattr(self.ledger, f"{action}_many")
        return act(ids, by=self.by, zone=self.zone, **options)

    def verify(self, anchor: str | None) -> Verification:
        """One at a time, since each reads the whole log."""
        verify = self.ledger.verify  # A user with a scope is refused here, before they can hold the lock.
        if not self.console.verifying.acquire(blocking=False):
            raise HTTPException(429, "A verification is already running. Try again when it has ended.")
        try:
            return verify(anchor)
        finally:
            self.console.verifying.release()


def see_other(url: str) -> RedirectResponse:
    return RedirectResponse(url, 303)


def _context_for(needed: Role) -> Callable[[Request], Awaitable[RequestContext]]:
    async def checked(request: Request) -> RequestContext:
        ctx = RequestContext(request)
        ctx.require(needed)
        return ctx

    return checked


async def _named(
    name: Annotated[str, Path(description="The execution's id, or the flow's name.")],
    exact: Annotated[
        str | None, Query(description="Replaces the name in the path. For one with `/` in it, or made of dots.")
    ] = None,
) -> str:
    return exact or name


Auditor = Annotated[RequestContext, Depends(_context_for(Role.AUDITOR))]
Operator = Annotated[RequestContext, Depends(_context_for(Role.OPERATOR))]
Admin = Annotated[RequestContext, Depends(_context_for(Role.ADMIN))]
Named = Annotated[str, Depends(_named)]
