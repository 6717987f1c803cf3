"""What may serve as a count or a limit."""

from .errors import InvalidArgument


def checked_whole_number(value: object, what: str, lowest: int, highest: int | None = None) -> int:
    if isinstance(value, int) and value >= lowest and (highest is None or value <= highest):
        return value
    bounds = f"of at least {lowest}" if highest is None else f"from {lowest} to {highest:,}"
    raise InvalidArgument(f"{what} must be a whole number {bounds}, got {value!r}.")
