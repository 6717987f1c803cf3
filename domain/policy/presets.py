"""Ready-made policies. Each is plain data; adjust one with `Policy.replace`."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

from ..errors import InvalidArgument
from .model import Policy


def _policy(**options: Any) -> Policy:
    """Unlike a bare `Policy`, it bars no error by `never`, and ignores Retry-After."""
    return Policy(never=None, retry_after_cap=None, **options)


def default() -> Policy:
    """Twelve reruns a step or loop item within 23 h, 10 s tripling to 3 h, for errors that waiting may mend."""
    return Policy().replace(
        name="default",
        reruns=12,
        waits=["10s"],
        backoff=3,
        max_wait="3h",
        jitter=0.2,
        count_per="item",
        give_up_after="23h",  # A payment gateway may forget an idempotency key after 24 hours.
    )


def fixed(retries: int, wait: timedelta | str) -> Policy:
    """Any error, `retries` reruns, `wait` apart, resuming at the failed step."""
    return _policy(name="fixed", reruns=retries, waits=[wait])


def zoho() -> Policy:
    """Zoho RPA: eight slots in the 24 hours after the first failure, each from the first step."""
    return _policy(
        name="zoho",
        reruns=8,
        waits=["5m", "10m", "30m", "1h", "3h", "6h", "12h", "24h"],
        count_from="first_failure",
        give_up_after="25h",  # A worker may be an hour late for the last slot.
        only={
            "kinds": ["internal", "agent", "connection", "timeout", "rate_limit"],
            "statuses": [408, 409, 429, 500, 503, 504],
        },
        restart="first_step",
        call_off_on=["structure", "trigger"],
        when_switched_off="drop",
        manual={"while_scheduled": False, "after_trigger_change": False, "renews_budget": True},
        recovery={"as_error": "agent"},
    )


def pabbly(attempts: int) -> Policy:
    """Pabbly Connect: up to five reruns of the failed and skipped steps; manual ones spend the budget."""
    if not 0 <= _whole(attempts, "attempts") <= 5:
        raise InvalidArgument(f"attempts must be from 0 to 5, got {attempts}.")
    return _policy(
        name="pabbly",
        reruns=attempts,
        waits=["10m", "1h", "3h", "6h", "9h"],
        passed_over="failure",
        manual={"limit": 5, "spends_budget": True},
        ranges={"reruns": (0, 5)},
    )


def make(store_incomplete: bool = False, sequential: bool = False) -> Policy:
    """Make: eight reruns of connection trouble, three at a time; the last failure switches the flow off."""
    stored = ["1m", "10m", "10m", "30m", "30m", "30m", "3h", "3h"]
    unstored = ["1m", "2m", "5m", "10m", "1h", "3h", "12h", "24h"]
    return _policy(
        name="make",
        reruns=8,
        waits=stored if store_incomplete else unstored,
        only={"kinds": ["rate_limit", "connection", "timeout"], "statuses": [429, 503, 504]},
        restart="failed_step" if store_incomplete else "first_step",
        switch_off_when_exhausted=True,
        concurrency={"reruns": 3, "sequential": sequential, "failed_blocks": store_incomplete},
    )


def flowize(
    retries: int,
    wait_minutes: int,
    on_error_flow: str | None = None,
    single_thread: bool = False,
    *,
    group: str | None = None,
    retries_range: tuple[int, int] = (0, 5),
    wait_range: tuple[int, int] = (3, 60),
) -> Policy:
    """Flowize: a count per step and a fixed wait, then an error-handler flow.

    Both numbers are moved into the installation's ranges. Flows that name one `group` share one thread.
    """
    return _policy(
        name="flowize",
        reruns=_clamped(retries, retries_range, "retries"),
        waits=[f"{_clamped(wait_minutes, wait_range, 'wait_minutes')}m"],
        ranges={"reruns": retries_range, "waits": [f"{each}m" for each in wait_range], "outside": "nearest"},
        count_per="step",
        on_error_flow=on_error_flow,
        concurrency={"attempts": 1 if single_thread else None, "group": group},
    )


def adeptia() -> Policy:
    """Adeptia Connect: no automatic reruns; a person, or a recovery, resumes from the last checkpoint."""
    return _policy(name="adeptia", reruns=0, restart="checkpoint", recovery={"restart": "checkpoint"})


BY_NAME: dict[str, Callable[..., Policy]] = {
    preset.__name__: preset for preset in (default, fixed, zoho, pabbly, make, flowize, adeptia)
}


class Offer(NamedTuple):
    """A preset as a form offers it, with the few options that its platform's own screen asks for."""

    title: str
    policy: Policy
    about: str
    asks_for: dict[str, tuple[str, str]]  # Each option's label and hint.


_RERUNS = {"reruns": ("Reruns", "How many run automatically. 0 switches them off.")}


def offers() -> dict[str, Offer]:
    in_order = {"concurrency.sequential": ("Sequential", "Sequential: executions run one at a time, in order.")}
    return {
        "default": Offer(
            "Default",
            default(),
            "Growing waits, for errors that waiting may mend. A rerun resumes at the failed step.",
            _RERUNS | {"waits": ("First wait", "Such as 10s or 2 minutes. Later waits grow from it.")},
        ),
        "fixed": Offer(
            "Fixed",
            fixed(3, "10m"),
            "The same wait each time, for any error. A rerun resumes at the failed step.",
            _RERUNS | {"waits": ("Wait", "Between attempts, such as 30s or 10 minutes.")},
        ),
        "zoho": Offer(
            "Zoho",
            zoho(),
            "Slots counted from the first failure. Each rerun starts from the first step.",
            _RERUNS | {"waits": ("Waits", "From the first failure to each rerun, with commas between them.")},
        ),
        "pabbly": Offer(
            "Pabbly",
            pabbly(3),
            "Reruns the failed and the skipped steps, for any error. A manual rerun counts as an attempt.",
            {"reruns": ("Attempts", "0 switches automatic reruns off.")},
        ),
        "make": Offer(
            "Make",
            make(),
            "Reruns connection trouble from the first step. When the last rerun fails, the flow is switched off.",
            in_order,
        ),
        "make-storing": Offer(
            "Make, storing",
            make(store_incomplete=True),
            "As Make does when it stores incomplete executions: shorter waits, resuming at the failed step.",
            in_order,
        ),
        "flowize": Offer(
            "Flowize",
            flowize(2, 5),
            "A count for each step and a fixed wait, for any error. Then an error-handler flow may take over.",
            {
                "reruns": ("Retries", "For each step."),
                "waits": ("Wait", ""),
                "on_error_flow": ("Error-handler flow", "Optional. It starts when no retry is left."),
            },
        ),
        "adeptia": Offer("Adeptia", adeptia(), "No automatic reruns. A person resumes from the last checkpoint.", {}),
    }


def custom_offer() -> Offer:
    """For a policy that goes by no preset's name."""
    waits = "Waits", "Before each rerun, such as 1m, 10 minutes, 1h30m. The last one repeats."
    return Offer("Custom", Policy(), "A policy of your own.", _RERUNS | {"waits": waits})


def _whole(value: object, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise InvalidArgument(f"{what} must be a whole number, got {value!r}.")
    return value


def _clamped(value: object, allowed: tuple[int, int], what: str) -> int:
    lowest, highest = allowed
    if lowest > highest:
        raise InvalidArgument(f"The range of {what} must run from low to high, got {allowed}.")
    return max(lowest, min(_whole(value, what), highest))
