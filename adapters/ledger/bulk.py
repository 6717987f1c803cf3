"""Acting on many executions at once."""

from .operating import Operating
from .reading import Reading


class Bulk(Operating, Reading):
    pass
