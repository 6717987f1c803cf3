"""A second statement of the rules, made from the log alone.

It repeats the domain's logic on purpose, and reads policies and definitions as plain data: a check
that called the code under test could not fail.
"""


class Violation(AssertionError):
    """A rule was broken."""


def require(holds: object, broken: str) -> None:
    if not holds:
        raise Violation(broken)
