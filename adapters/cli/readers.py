"""Where `show`, `why`, `list` and `due` read from."""

from ..ledger import Ledger
from .ledgers import open_for_reading


def open_reader() -> Ledger:
    return open_for_reading()
