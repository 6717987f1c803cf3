"""The presets that the policy page offers, each with the few options that its platform's own screen asks for."""

from dataclasses import dataclass, field, replace
from functools import cache

from ....domain.policy import presets
from ....domain.policy.model import Policy
from ....domain.policy.sections import Ranges
from .policy_form import Control, Values, all_controls, changed, merged, values_of

_SURVIVE_A_PRESET = (
    "retention",
    "min_retention",
    "concurrency",
    "rate",
    "hours",
    "breaker",
    "undo_on",
    "on_error_flow",
)
"""They protect data and other systems, or name another flow. None is part of a schedule."""

_RERUNS = {"reruns": ("Reruns", "How many run automatically. 0 switches them off.")}
_WAITS = {"waits": ("Waits", "Before each rerun, such as 1m, 10 minutes, 1h30m. The last one repeats.")}


@dataclass(frozen=True)
class Preset:
    title: str
    policy: Policy
    about: str
    asks_for: dict[str, tuple[str, str]] = field(default_factory=dict)  # Each option's label and hint.

    def controls(self, ranges: Ranges | None) -> list[Control]:
        allowed = {}
        if ranges and ranges.reruns:
            allowed["reruns"] = "From {} to {}. ".format(*ranges.reruns)
        if ranges and ranges.waits:
            allowed["waits"] = "In minutes, from {:g} to {:g}. ".format(
                *(it.total_seconds() / 60 for it in ranges.waits)
            )
        known = {each.name: each for each in all_controls()}
        return [
            replace(known[name], own_label=label, help=allowed.get(name, "") + hint, required=name in allowed)
            for name, (label, hint) in self.asks_for.items()
        ]

    def is_adjusted_in(self, values: Values) -> bool:
        """Beyond what it asks for, so that `about` may not be true."""
        names = set(changed(values_of(self.policy), values)) - self.asks_for.keys()
        return self in offered().values() and any(it.partition(".")[0] not in _SURVIVE_A_PRESET for it in names)

    def applied_to(self, values: Values, former: "Preset") -> Values:
        own = values_of(self.policy)
        kept = merged(values_of(former.policy), values, own)
        return {name: (kept if name.partition(".")[0] in _SURVIVE_A_PRESET else own)[name] for name in own}


@cache
def offered() -> dict[str, Preset]:
    in_order = {"concurrency.sequential": ("Sequential", "Sequential: executions run one at a time, in order.")}
    return {
        "default": Preset(
            "Default",
            presets.default(),
            "Growing waits, for errors that waiting may mend. A rerun resumes at the failed step.",
            _RERUNS | {"waits": ("First wait", "Such as 10s or 2 minutes. Later waits grow from it.")},
        ),
        "fixed": Preset(
            "Fixed",
            presets.fixed(3, "10m"),
            "The same wait each time, for any error. A rerun resumes at the failed step.",
            _RERUNS | {"waits": ("Wait", "Between attempts, such as 30s or 10 minutes.")},
        ),
        "zoho": Preset(
            "Zoho",
            presets.zoho(),
            "Slots counted from the first failure. Each rerun starts from the first step.",
            _RERUNS | {"waits": ("Waits", "From the first failure to each rerun, with commas between them.")},
        ),
        "pabbly": Preset(
            "Pabbly",
            presets.pabbly(3),
            "Reruns the failed and the skipped steps, for any error. A manual rerun counts as an attempt.",
            {"reruns": ("Attempts", "0 switches automatic reruns off.")},
        ),
        "make": Preset(
            "Make",
            presets.make(),
            "Reruns connection trouble from the first step. When the last rerun fails, the flow is switched off.",
            in_order,
        ),
        "make-storing": Preset(
            "Make, storing",
            presets.make(store_incomplete=True),
            "As Make does when it stores incomplete executions: shorter waits, resuming at the failed step.",
            in_order,
        ),
        "flowize": Preset(
            "Flowize",
            presets.flowize(2, 5),
            "A count for each step and a fixed wait, for any error. Then an error-handler flow may take over.",
            {
                "reruns": ("Retries", "For each step."),
                "waits": ("Wait", ""),
                "on_error_flow": ("Error-handler flow", "Optional. It starts when no retry is left."),
            },
        ),
        "adeptia": Preset(
            "Adeptia", presets.adeptia(), "No automatic reruns. A person resumes from the last checkpoint."
        ),
    }


def preset_of(policy: Policy) -> Preset:
    """The one that it goes by the name of."""
    is_storing = policy.name == "make" and policy.concurrency.failed_blocks
    own = Preset(policy.name, Policy(), "A policy of your own.", _RERUNS | _WAITS)
    return offered().get("make-storing" if is_storing else policy.name, own)
