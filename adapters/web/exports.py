"""Exports as downloads, streamed so that a log of any size takes little memory."""

from collections.abc import Generator, Iterator
from typing import Literal, cast

import anyio
from starlette.concurrency import run_in_threadpool
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from ...domain.errors import InvalidArgument
from ...domain.events import Sheet
from ...domain.moments import When
from .request_context import RequestContext

ExportName = Literal["log.jsonl", "log-without-payloads.jsonl", "attempts.csv", "decisions.csv", "actions.csv"]

_CHUNK_BYTES = 256 * 1024  # Each chunk costs a hop to a thread.


def export_response(
    ctx: RequestContext,
    file: ExportName,
    since: When | None = None,
    until: When | None = None,
    actor: str | None = None,
    note: str | None = None,
) -> StreamingResponse:
    if file.endswith(".csv"):
        sheet = cast(Sheet, file.removesuffix(".csv"))
        rows = ctx.ledger.export_csv_lines(
            sheet, since=since, until=until, actor=actor, zone=ctx.zone, by=ctx.by, note=note
        )
        return _Download(_chunks(row.encode() for row in rows), file, "text/csv")
    if since or until or actor:
        raise InvalidArgument("since, until and actor are for CSV. The log verifies only as a whole.")
    lines = ctx.ledger.export_lines(payloads=file == "log.jsonl", by=ctx.by, note=note)
    return _Download(_chunks(lines), file, "application/x-ndjson")


def _chunks(lines: Iterator[bytes]) -> Generator[bytes]:
    chunk = bytearray()
    for line in lines:
        chunk += line
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


class _Download(StreamingResponse):
    """An export holds a database connection, which must go back also when the client hangs up."""

    def __init__(self, chunks: Generator[bytes], file: str, media_type: str) -> None:
        headers = {"Content-Disposition": f'attachment; filename="{file}"'}
        super().__init__(chunks, headers=headers, media_type=media_type)
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            with anyio.CancelScope(shield=True):
                await run_in_threadpool(self._chunks.close)
