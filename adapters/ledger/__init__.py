"""The `Ledger`: one object that wires the parts. Each file here holds one group of its methods."""

from .embedding import Embedding
from .erasing import Erasing
from .flows import Flows
from .starting import Starting
from .watching import Watching
from .working import Working


class Ledger(Flows, Starting, Working, Erasing, Embedding, Watching):
    """Runs flows, reruns their failures by policy, and says why.

    Safe to share between threads, to open before a fork, and to call from a step.
    """
