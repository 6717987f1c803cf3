"""What is wrong with a policy, at the field to change and in the words of the form."""

import re
from collections.abc import Collection, Iterator, Sequence

from pydantic import ValidationError

from .policy_form import Control

_BY_TYPE = {
    "int_type": "Enter a whole number, such as 3.",
    "float_type": "Enter a number, such as 0.5.",
    "finite_number": "Enter a number, such as 0.5.",
    "greater_than_equal": "Enter {ge:,g} or more.",
    "less_than_equal": "Enter {le:,.0f} or less.",
    "missing": "Fill this in, or untick the box above.",
    "too_short": "Enter at least one.",
    "too_long": "Enter at most {max_length:,}.",
    "string_too_long": "Enter at most {max_length:,} characters.",
    "enum": "Choose from the list.",
    "literal_error": "Choose from the list.",
}
_OPTION = re.compile(r"""(?<![\w'"])([a-z_.]*[a-z])(?:=("?)(\w+)\2)?""")  # With its value, if it has one.

NOWHERE = ""
"""The place of an error that belongs to no field."""


class ErrorPlacer:
    """`changed` are the names of the controls that differ from the policy in force."""

    def __init__(self, controls: Sequence[Control], changed: Collection[str]) -> None:
        self._controls, self._changed = {each.name: each for each in controls}, changed

    def of(self, error: ValidationError) -> Iterator[tuple[str, str]]:
        for problem in error.errors():
            name = ".".join(part for part in problem["loc"] if isinstance(part, str))
            own_words = _BY_TYPE.get(problem["type"], "").format(**problem.get("ctx", {}))
            text = problem["msg"].removeprefix("Value error, ")
            if name in self._controls and self._controls[name].kind != "section":
                yield name, own_words or self.in_plain_words(text)
            else:
                yield self.placed(text, section=name)

    def placed(self, text: str, section: str = "") -> tuple[str, str]:
        """At an option that it names; of several, at one that was just changed."""
        words = [f"{section}.{word}".lstrip(".") for word, *_ in _OPTION.findall(text)]
        named = [name for word in words for name in (word, f"{word}s") if name in self._controls]
        changed = [name for each in named for name in self._changed if each in (name, name.partition(".")[0])]
        return next(iter((*changed, *named)), section or NOWHERE), self.in_plain_words(text, section)

    def in_plain_words(self, text: str, section: str = "") -> str:
        def label(found: re.Match[str]) -> str:
            option, _, value = found.groups()
            control = self._controls.get(f"{section}.{option}".lstrip("."))
            # A plain word may be just that, as in "with no wait" or "never applies".
            is_subject = found.start() == 0 or found.string.startswith((" bars", " lists"), found.end())
            is_named = value or is_subject or not option.isalpha()
            if not (control and is_named):
                return found[0]
            name = control.label if section else control.title
            return f"\u201c{name}\u201d" + (f" set to {value.replace('_', ' ')}" if value else "")

        text = re.sub(r"^expected (.*?)[;,] got (.*?)(?=\. |$)", r"\2 was not understood. Enter \1", text)
        text = _OPTION.sub(label, text)
        return text[0].upper() + text[1:] + "." * (not text.endswith((".", "?")))
