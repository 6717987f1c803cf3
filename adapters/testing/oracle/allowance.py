"""The reruns that a policy gives a failure."""

from datetime import datetime, timedelta
from math import log10

from ....domain.policy.model import Policy
from ....domain.times import MAX_DURATION
from .deadlines import first_granted
from .executions import ExecutionModel
from .spending import Failure


def wait_before(policy: Policy, rerun: int) -> timedelta:
    listed, cap = policy.waits[:rerun], MAX_DURATION if policy.max_wait is None else policy.max_wait
    unlisted = rerun - len(listed)
    growth = policy.backoff**unlisted if unlisted * log10(policy.backoff) < 30 else 1e30
    return cap if listed[-1].total_seconds() * growth >= cap.total_seconds() else listed[-1] * growth


class Allowance:
    """How many reruns the policy gives this failure, and how many of them are gone."""

    def __init__(self, model: ExecutionModel, failure: Failure, renewed: bool) -> None:
        policy = model.flow.policy
        spending = ("slot", "manual slot") if policy.manual.spends_budget else ("slot",)
        self.used = (
            0 if renewed else sum(each.what in spending for each in model.spent.entries_of(failure, policy.count_per))
        )
        self.since = failure.at if renewed else first_granted(model, failure, policy.count_per)
        total, in_all = policy.manual.total_limit, model.spent.by_hand + model.spent.automatic
        self.is_spent = self.used >= policy.reruns or (total is not None and in_all >= total)
        self.anchor: datetime | None = None
        if policy.count_from == "first_failure":
            if not renewed and policy.count_per != "item":
                self.since = model.spent.first_failure_at or failure.at
            self.anchor = self.since
