"""The verification kit: drives the real domain with Hypothesis, and judges what it records."""

from importlib.util import find_spec

from ...domain.errors import MissingExtra

if not (find_spec("hypothesis") and find_spec("pytest")):
    raise MissingExtra.named("testing", "The verification kit")
