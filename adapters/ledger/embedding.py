"""Living inside a host service: its own executor, and its own readers of the log."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta

from ...projections.views.timeline import Entry
from ..engine import Engine
from ..following import Alert, Follower, Subscription
from ..following.alerts import DEFAULT_TRIES, alerts_after
from ..following.sending import sending
from ..following.targets import targets_of
from .core import Core


def engine(
    core: Core,
    name: str,
    *,
    step_types: Iterable[str] = (),
    flows: Iterable[str] = (),
    lease: float | timedelta | str | None = None,
) -> Engine:
    """For a host that runs steps on its own executor. Making one costs nothing, and it keeps no state.

    It claims attempts of the named `flows`, and of any flow whose steps are all of the `step_types`.
    lease: how long a job stays claimed without a report or a heartbeat; the ledger's if not given.
    """
    core.framework.prepare_to_work()
    lease = core.lease if lease is None else lease
    return Engine(
        name, step_types, flows, lease, core.store.ledger_id, lambda: core.runtime.external_claims, core.hooks
    )


def follow(core: Core, after: int | None = 0, *, events: Iterable[str] | None = None) -> Follower[Entry]:
    """Every event past a position, in order, waiting at the end for more. `None` begins at the end.

    events: only those with these names, such as "StepFailed".
    """
    return Follower(lambda: core.store, after, events, Entry.of)


def alerts(core: Core, after: int | None = None) -> Follower[Alert]:
    """Final failures and switch-offs, whichever process recorded them: from now on, or past a position."""
    return alerts_after(lambda: core.store, after)


def on_alert(
    core: Core, callback: Callable[[Alert], object], after: int | None = None, *, tries: int | None = DEFAULT_TRIES
) -> Subscription:
    """Calls `callback` with each of `alerts(after)` until it is stopped or the ledger is closed.

    One that raises is called again, `tries` times in all, while later alerts wait. With `tries=None`, and
    the last handled position passed as `after`, delivery is at least once across restarts.
    """
    subscription = Subscription(alerts(core, after), callback, tries)
    core.subscriptions.add(subscription)
    return subscription


def sending_alerts(core: Core) -> AbstractContextManager[None]:
    """To the URLs that this process was given, if any. A bad one is refused at once."""
    targets = targets_of(core.framework.alert_urls())
    return sending(core.store, targets, core.lease) if targets else nullcontext()
