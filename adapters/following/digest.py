"""Any number of alerts as one short message: counts by flow and cause, and some examples."""

import re
from collections import Counter
from datetime import UTC

from ...domain.times import plural
from .alerts import Alert

MOST_CAUSES, MOST_EXAMPLES = 10, 5

# Mentions and links, which chat services find even in a message that is sent as plain text.
_ACTIVE_IN_CHAT = re.compile(r"(?<!\w)@|@(?=everyone|here)|<(?=[@#!]|/?at>|users/)|\](?=\()")
_ZERO_WIDTH_SPACE = "\u200b"


class Digest:
    """Its size goes by the number of causes, not of alerts."""

    def __init__(self) -> None:
        self._kinds: Counter[str] = Counter()
        self._causes: Counter[str] = Counter()
        self._examples: dict[str, list[Alert]] = {}  # By cause.

    def __len__(self) -> int:
        return self._kinds.total()

    def add(self, alert: Alert) -> None:
        cause = _cause_of(alert)
        self._kinds[alert.kind.replace("_", " ")] += 1
        self._causes[cause] += 1
        if len(examples := self._examples.setdefault(cause, [])) < MOST_EXAMPLES:
            examples.append(alert)

    @property
    def title(self) -> str:
        """It has no text of users', since services escape a title unevenly."""
        return "Rerun Ledger: " + ", ".join(f"{count:,} {kind}" for kind, count in self._kinds.most_common())

    def body(self, where: str, for_chat: bool) -> str:
        """What matters most comes first, for services that cut it short."""
        causes = self._causes.most_common(MOST_CAUSES)
        lines = [f"{count:,} in {cause}" for cause, count in causes]
        if others := len(self._causes) - len(causes):
            rest = len(self) - sum(count for _, count in causes)
            lines.append(f"{rest:,} with {plural(others, 'other cause')}")
        # Each cause gets one example before any gets a second.
        examples = [
            each for n in range(MOST_EXAMPLES) for cause, _ in causes for each in self._examples[cause][n : n + 1]
        ]
        lines += ["", *(["For example:"] if len(self) > MOST_EXAMPLES else [])]
        lines += [_example(alert) for alert in examples[:MOST_EXAMPLES]]
        text = "\n".join([*lines, "", f"The ledger is {where}."])
        return _ACTIVE_IN_CHAT.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text) if for_chat else text


def _cause_of(alert: Alert) -> str:
    step = f' at step "{alert.step}"' if alert.step else ""
    error = f"HTTP {alert.status}" if alert.status else alert.error
    details = ", ".join(str(each).replace("_", " ") for each in (error, alert.reason) if each and each != alert.kind)
    return f'flow "{alert.flow}": {alert.kind.replace("_", " ")}{step}' + (f" ({details})" if details else "")


def _example(alert: Alert) -> str:
    return f"{alert.execution_id or alert.flow}, {alert.at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC: {alert.text}"
