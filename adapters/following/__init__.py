"""Following the log from a position, and the alerts that come of it."""

from .alerts import Alert, Subscription
from .follower import Follower

__all__ = ["Alert", "Follower", "Subscription"]
