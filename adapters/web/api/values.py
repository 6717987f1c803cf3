"""Times and codes in a request, which are read as the command line reads them."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AwareDatetime, BeforeValidator

from ....domain.codes import code_in
from ....domain.enums import Reason, Status
from ....domain.moments import parse_moment


def _moment(given: object, ahead: bool) -> object:
    """A time of day must name its zone. A word such as "yesterday" is in UTC, and pydantic reads a Unix time."""
    if not isinstance(given, str) or given.replace(".", "", 1).isdecimal():
        return given
    return parse_moment(given, datetime.now(UTC), UTC if given.isalpha() else None, ahead)


_AS_CODE = BeforeValidator(lambda given: code_in(given) if isinstance(given, str) else given)

Moment = Annotated[AwareDatetime, BeforeValidator(lambda given: _moment(given, ahead=False))]
MomentAhead = Annotated[AwareDatetime, BeforeValidator(lambda given: _moment(given, ahead=True))]
"""Where a bare duration, such as "2h", lies in the future."""

GivenStatus = Annotated[Status, _AS_CODE]
GivenReason = Annotated[Reason, _AS_CODE]
