"""What a preset makes of the policy form: the fields that come first, and the values after choosing it."""

from dataclasses import replace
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


class Preset(presets.Offer):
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
    return {name: Preset(*offer) for name, offer in presets.offers().items()}


def preset_of(policy: Policy) -> Preset:
    """Of those that it goes by the name of, the most like it."""
    named, values = [each for each in offered().values() if each.policy.name == policy.name], values_of(policy)
    return min(
        named, key=lambda it: len(changed(values_of(it.policy), values)), default=Preset(*presets.custom_offer())
    )
