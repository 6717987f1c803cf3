"""A flow's own run schedule: a cron expression in a time zone, or an interval."""

from datetime import UTC, datetime, timedelta
from typing import Self

from cronsim import CronSim, CronSimError
from pydantic import model_validator

from ..errors import InvalidArgument
from ..settings import PlainValue, Section
from ..times import EPOCH, Duration, zone_named

_SECOND = timedelta(seconds=1)
_NICKNAMES = {  # Those of crontab(5), which cronsim does not know.
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


class Schedule(Section):
    """Starts the flow by the clock: `Schedule(cron="0 9 * * MON", zone="Europe/Berlin")`, or `every="15m"`.

    An interval counts from the moment the schedule took effect. Without an `input`, each execution gets
    {"scheduled_at": time}.
    """

    cron: str | None = None
    every: Duration | None = None
    zone: str = "UTC"
    input: PlainValue = None

    @model_validator(mode="after")
    def _is_one_usable_schedule(self) -> Self:
        if (self.cron is None) == (self.every is None):
            raise ValueError("give either cron or every")
        if self.every is not None and self.every < _SECOND:
            raise ValueError("every must be at least a second")
        zone_named(self.zone)
        try:
            self.tick_after(EPOCH, EPOCH)
        except CronSimError as error:
            cause = f"the nicknames are {', '.join(_NICKNAMES)}" if "@" in (self.cron or "") else error
            raise ValueError(f"{self.cron!r} is not a cron expression such as '0 9 * * MON': {cause}") from None
        return self

    def _check_new(self) -> None:
        if self.cron and len(self.cron.split()) == 6:
            raise InvalidArgument(
                f"Schedule: {self.cron!r} has six fields, and schedulers differ on whether the seconds come first or "
                "the year last. Write minute, hour, day, month and weekday, or use every= for less than a minute."
            )

    def tick_after(self, moment: datetime, since: datetime) -> datetime | None:
        if self.every is not None:
            return since + self.every * (max((moment - since) // self.every, 0) + 1)
        return self._cron_tick(max(moment, since), reverse=False)

    def latest_tick(self, now: datetime, since: datetime) -> datetime | None:
        """The last tick up to now. Earlier ones are never made up, so downtime causes no burst."""
        if self.every is not None:
            tick: datetime | None = since + self.every * ((now - since) // self.every)
        else:
            tick = self._cron_tick(now + _SECOND, reverse=True)
        return tick if tick is not None and since < tick <= now else None

    def _cron_tick(self, moment: datetime, reverse: bool) -> datetime | None:
        cron = self.cron or ""
        ticks = CronSim(
            _NICKNAMES.get(cron.strip().lower(), cron), moment.astimezone(zone_named(self.zone)), reverse=reverse
        )
        # In the hour that repeats in autumn, a wall-clock tick can lie on the wrong side of the moment.
        instants = (tick.astimezone(UTC) for tick in ticks)
        return next((tick for tick in instants if (tick < moment if reverse else tick > moment)), None)
