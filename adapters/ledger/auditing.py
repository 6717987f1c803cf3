"""Questioning and checking the history."""

from .reading import Reading


class Auditing(Reading):
    pass
