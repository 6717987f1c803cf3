"""What was typed into a form, and what is wrong with each field of it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

from starlette.datastructures import UploadFile

from ....domain.errors import InvalidArgument
from ...files.exact_json import parse_json
from ...ledger.actions import note_payload
from ..request_context import RequestContext

EDITED_SINCE_PREVIEW = "Nothing was done, since the form was edited after its preview. Read this one, then confirm."


class Form:
    """A page is drawn again from `values`, so a refusal loses nothing."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = dict(values)
        self.errors: dict[str, str] = {}

    @classmethod
    def sent_by(cls, ctx: RequestContext) -> "Form":
        """Browsers send every line break as CRLF, whatever was typed."""
        texts = ((name, value) for name, value in ctx.form.items() if not isinstance(value, UploadFile))
        return cls({name: value.replace("\r\n", "\n") for name, value in texts})

    def text(self, name: str) -> str:
        return self.values.get(name, "")

    def has(self, name: str) -> bool:
        return bool(self.text(name).strip())

    def number(self, name: str) -> int | None:
        text = self.text(name).strip()
        return int(text) if text.isdecimal() and len(text) < 19 else None

    def previewed_at(self) -> int | None:
        """Where the log stood at the last preview that was asked for. Those that follow the typing keep it."""
        return None if self.text("do") == "preview" else self.number("as_of")

    @contextmanager
    def checking(self, name: str) -> Iterator[None]:
        """A complaint raised inside is shown at that field."""
        try:
            yield
        except InvalidArgument as error:
            self.errors.setdefault(name, str(error))

    def json(self, name: str) -> Any:
        """None if the field is empty or has an error."""
        try:
            return parse_json(self.text(name)) if self.has(name) else None
        except InvalidArgument as error:
            self.errors[name] = str(error)[0].upper() + str(error)[1:]
            return None

    def note(self) -> str | None:
        note = self.text("note").strip() or None
        with self.checking("note"):
            note_payload(note)
        return note


def digest(*values: object) -> str:
    """Lets a later request tell whether it has the same values."""
    return sha256(ascii(values).encode()).hexdigest()[:32]
