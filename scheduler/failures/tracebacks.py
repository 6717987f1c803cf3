"""An error with its frames, causes and group members, as bounded text.

It is written twice. The traceback has messages and source lines, and is stored where a purge erases it. The outline
has only types and places in the code, so it is fit for a log, which no purge reaches.
"""

import linecache
import logging
import sysconfig
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import PurePath
from types import FrameType
from typing import NamedTuple, TypeVar

from ...domain.values.masking import excerpt

T = TypeVar("T")

MAX_ERRORS = 24
MAX_CHAIN = 8
MAX_MEMBERS = 10
MAX_FRAMES = 30
MAX_NOTES = 5
MAX_TEXT = 1000
MAX_TRACEBACK = 20_000

log = logging.getLogger("rerun_ledger")

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_STEP_MACHINERY = ("rerun_ledger.scheduler.", "rerun_ledger.domain.", "rerun_ledger.adapters.celery.")
_CAUSED, _DURING = "Caused by", "Raised while handling"


_Place = tuple[str, int | None, str, str]  # File, line, function and module.


class Trace(NamedTuple):
    traceback: str
    outline: str


class _Frame(NamedTuple):
    place: str
    source: str
    library: str | None  # The installed package that it belongs to.


def trace_of(error: BaseException) -> Trace:
    writer = _Writer(_STEP_MACHINERY)
    writer.chain(error)
    return writer.trace()


def trace_of_stack(stack: Sequence[FrameType], type_name: str, message: str) -> Trace:
    """For a step that raised nothing, but stood at `stack`, outermost frame first."""
    writer = _Writer(_STEP_MACHINERY)
    writer.heading("", type_name, message)
    places = [_place(frame, frame.f_lineno) for frame in stack]
    step_begins = next((index for index, place in enumerate(places) if place[-1].startswith(_STEP_MACHINERY)), 0)
    writer.frames("", places[step_begins:])
    return writer.trace()


def log_error(error: BaseException, message: str, *args: object, level: int = logging.ERROR) -> None:
    """Use this in place of `log.exception`: an error's text may quote users' data, so only its outline is logged."""
    writer = _Writer(hidden=(), folds_libraries=False)
    writer.chain(error)
    log.log(level, f"{message}\n%s", *args, writer.trace().outline, stacklevel=2)


def text_of(value: object) -> str:
    try:
        return str(value)
    except BaseException:
        return "(its text cannot be shown)"


class _Writer:
    """The error that was raised comes first, then what led to it. Frames go from the outermost inwards."""

    def __init__(self, hidden: tuple[str, ...], folds_libraries: bool = True) -> None:
        self._hidden, self._folds_libraries = hidden, folds_libraries
        self._traceback: list[str] = []
        self._outline: list[str] = []
        self._seen: set[int] = set()
        self._written = 0

    def trace(self) -> Trace:
        return Trace(_joined(self._traceback), _joined(self._outline))

    def chain(self, error: BaseException, indent: str = "", label: str = "") -> None:
        links = [(label, error)]
        self._seen.add(id(error))
        while (link := _earlier(links[-1][1])) and id(link[1]) not in self._seen:
            self._seen.add(id(link[1]))
            links.append(link)
        for each in _both_ends(links, MAX_CHAIN):
            if isinstance(each, int):
                self._both(f"{indent}… {each:,} more causes")
            else:
                self._error(each[1], indent, each[0])

    def heading(self, indent: str, title: str, message: str) -> None:
        self._outline.append(indent + title)
        self._text(indent, f"{title}: {excerpt(message, MAX_TEXT)}" if message else title)

    def frames(self, indent: str, places: list[_Place]) -> None:
        traceback, outline, self._folds_libraries = _frame_lines(
            tuple(places), indent, self._hidden, self._folds_libraries, self._written <= 1
        )
        self._traceback += traceback
        self._outline += outline

    def _error(self, error: BaseException, indent: str, label: str) -> None:
        self._written += 1
        name = _type_name(type(error).__module__, type(error).__name__)
        self.heading(indent, f"{label} {name}".lstrip(), text_of(error))
        notes = vars(error).get("__notes__")
        for note in notes[:MAX_NOTES] if isinstance(notes, list) else ():
            self._text(indent, f"  Note: {excerpt(text_of(note), MAX_TEXT)}")
        places, entry = [], error.__traceback__
        while entry:
            places.append(_place(entry.tb_frame, entry.tb_lineno))
            entry = entry.tb_next
        self.frames(indent, places)
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for index, member in enumerate(members):
            if index == MAX_MEMBERS or self._written >= MAX_ERRORS:
                self._both(f"{indent}  … {len(members) - index:,} more members")
                break
            self.chain(member, indent + "  ", f"Member {index + 1} of {len(members):,}:")

    def _text(self, indent: str, text: str) -> None:
        self._traceback.append(indent + text.replace("\n", f"\n{indent}  | "))

    def _both(self, line: str) -> None:
        self._traceback.append(line)
        self._outline.append(line)


@lru_cache(maxsize=128)  # In an outage, thousands of steps fail at the same place.
def _frame_lines(
    places: tuple[_Place, ...], indent: str, hidden: tuple[str, ...], folds_libraries: bool, is_first: bool
) -> tuple[list[str], list[str], bool]:
    """For the traceback and for the outline, and whether libraries' frames are still to be folded."""
    frames = [_frame(*place) for place in places if not place[-1].startswith(hidden)]
    if is_first and all(frame.library for frame in frames):
        folds_libraries = False  # The user's code is installed too, and cannot be told apart.
    rows: list[_Frame | str] = []
    for is_folded, run in groupby(frames[:-1], lambda frame: folds_libraries and bool(frame.library)):
        if is_folded:
            rows.append(f"… through {', '.join(dict.fromkeys(str(frame.library) for frame in run))}")
        else:
            rows += run
    traceback, outline = [], []
    for row in _both_ends(rows + frames[-1:], MAX_FRAMES):
        text = row.place if isinstance(row, _Frame) else row if isinstance(row, str) else f"… {row:,} more frames"
        outline.append(f"{indent}  {text}")
        traceback.append(outline[-1])
        if isinstance(row, _Frame) and row.source:
            traceback.append(f"{indent}    {row.source}")
    return traceback, outline, folds_libraries


def _place(frame: FrameType, line: int) -> _Place:
    code = frame.f_code
    return code.co_filename, line, code.co_name, str(frame.f_globals.get("__name__"))


def _earlier(error: BaseException) -> tuple[str, BaseException] | None:
    if error.__cause__ is not None:
        return _CAUSED, error.__cause__
    if error.__context__ is not None and not error.__suppress_context__:
        return _DURING, error.__context__
    return None


def _joined(lines: list[str]) -> str:
    """Where it is too long, the middle goes: the first cause is at the end."""
    text, half = "\n".join(lines), MAX_TRACEBACK // 2
    return text if len(text) <= MAX_TRACEBACK else f"{text[:half]}\n… (cut)\n{text[-half:]}"


def _both_ends(items: Sequence[T], most: int) -> Sequence[T | int]:
    """The first and the last items, with the number left out between them."""
    if len(items) <= most:
        return items
    return [*items[: most // 2], len(items) - most, *items[-most // 2 :]]


@lru_cache(maxsize=512)
def _type_name(module: str, name: str) -> str:
    is_familiar = str(module).partition(".")[0] in ("builtins", "__main__", "rerun_ledger")
    return excerpt(name if is_familiar else f"{module}.{name}", 200)


@lru_cache(maxsize=4096)
def _frame(path: str, line: int | None, function: str, module: str) -> _Frame:
    line = line or 0
    is_installed = path.startswith((_STANDARD_LIBRARY, "<frozen ")) or not {
        "site-packages",
        "dist-packages",
    }.isdisjoint(PurePath(path).parts)
    return _Frame(
        excerpt(f'File "{path}", line {line}, in {function}', 500),
        excerpt(linecache.getline(path, line).strip(), 200),
        module.partition(".")[0] if is_installed else None,
    )
