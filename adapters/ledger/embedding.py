"""Living inside a host service."""

from .reading import Reading


class Embedding(Reading):
    pass
