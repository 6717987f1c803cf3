"""Acting on a selection: a preview, then a confirmation that acts on those that it accepted and that are unchanged."""

import io
import secrets
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import QueryParams, UploadFile
from starlette.exceptions import HTTPException
from starlette.responses import Response

from ....domain.errors import InvalidArgument
from ....projections.views.records import Execution, PauseInfo
from ....scheduler.commands.executions import UNKNOWN_EXECUTION, BulkResult
from ...files.corrections import read_corrections
from ...files.text import read_text
from ..guards import FORM_FIELD
from ..request_context import MOST_AT_ONCE, Operator, RequestContext, see_other
from .filters import check_all_used, chosen_in, filter_of
from .forms import EDITED_SINCE_PREVIEW, Form, digest
from .progress import BULK_COMMAND, FOR_THE_REST, progress_url
from .rendering import page_router, render

router = page_router()

MAX_CORRECTIONS_BYTES = 4 * 1024 * 1024
"""They go back and forth in the form, beside the ids."""

_REPAIRS = ("rerun", "replay")
_IN_ADDRESS = ("action", "filters", "alone", "all", "after", "begun_by", *FOR_THE_REST)
_LONGEST_ADDRESS = 2500  # Proxies commonly refuse a response whose headers pass 4 KiB.
_MOST_LISTED = 20
_MOST_PLANS = 10
_IDS = TypeAdapter(list[str])


@router.get("/actions/preview")
def preview_page(ctx: Operator) -> Response:
    """With nothing selected, the corrections name the executions."""
    query = ctx.request.query_params
    form = Form({"action": "rerun"} | {name: query[name] for name in _IN_ADDRESS if name in query})
    return _Request(ctx, form, query.getlist("id")).preview()


@router.post("/actions/preview")
def preview_form_sent(ctx: Operator) -> Response:
    form, ticked = Form.sent_by(ctx), [str(id) for id in ctx.form.getlist("id")]
    _take_upload(form, ctx.form.get("file"))
    request = _Request(ctx, form, ticked)
    if request.address and ctx.form.keys() <= {*_IN_ADDRESS, "id", FORM_FIELD}:
        return see_other(request.address)  # So that Back finds the preview again.
    return request.confirm() if form.text("do") == "confirm" and not form.errors else request.preview()


def _take_upload(form: Form, upload: UploadFile | str | None) -> None:
    """Its text fills the field, since a browser cannot be made to send a file again."""
    if isinstance(upload, UploadFile) and upload.filename:
        try:
            form.values["corrections"] = read_text(upload.file, MAX_CORRECTIONS_BYTES)
        except InvalidArgument as error:
            form.errors["file"] = f"{upload.filename}: {error}"
        else:
            if not form.has("corrections"):
                form.errors["file"] = f"{upload.filename} is empty."


class _Request:
    def __init__(self, ctx: RequestContext, form: Form, ticked: list[str]) -> None:
        self._ctx, self._form, self._action = ctx, form, form.text("action")
        self._ticked = [] if form.has("all") else ticked
        address = ctx.url("actions/preview", id=self._ticked, **{name: form.text(name) for name in _IN_ADDRESS})
        self.address = address if len(address) <= _LONGEST_ADDRESS else None
        self._dry_run([])  # An unknown action is refused here.
        self._note, self._pace = form.note(), self._checked_pace()
        self._options: dict[str, Any] = {}
        if self._action in _REPAIRS:
            self._options = {"from_step": form.text("from_step").strip() or None, "new_keys": form.has("new_keys")}
            with form.checking("from_step"):
                self._dry_run([], from_step=self._options["from_step"])
            with form.checking("corrections"):
                self._options["corrections"] = self._checked_corrections()

    def _digest(self, ids: list[str], as_of: int | None) -> str:
        """Of all that a preview shows, so that a confirmation does that or nothing."""
        return digest(self._action, self._options, ids, as_of)

    def _checked_pace(self) -> float | None:
        if not self._form.has("per_second") or self._action not in _REPAIRS:
            return None
        try:
            self._dry_run([], per_second=(pace := float(self._form.text("per_second"))))
        except (ValueError, InvalidArgument):
            self._form.errors["per_second"] = "Give a number of at least 0.001, such as 5 or 0.5."
            return None
        return pace

    def _checked_corrections(self) -> dict[str, Any] | None:
        if not self._form.has("corrections"):
            return None
        if len(data := self._form.text("corrections").encode()) > MAX_CORRECTIONS_BYTES:
            raise InvalidArgument(f"The corrections are past {MAX_CORRECTIONS_BYTES:,} bytes. Give them in parts.")
        corrections = read_corrections(io.BytesIO(data), "Corrections", is_replay=self._action == "replay")
        if len(corrections) > MOST_AT_ONCE:
            raise InvalidArgument(f"One action takes at most {MOST_AT_ONCE:,} corrections. Give them in parts.")
        return corrections

    def _dry_run(self, ids: list[str], **options: Any) -> list[BulkResult]:
        return self._ctx.act_on_many(self._action, ids, dry_run=True, **options)

    def confirm(self) -> Response:
        ctx, form = self._ctx, self._form
        try:
            ids, as_of = _IDS.validate_json(form.text("ids")), form.previewed_at()
        except ValidationError:
            as_of = None
        if as_of is None:
            raise HTTPException(422, "The list of executions is damaged. Select them again.")
        if form.text("previewed") != self._digest(ids, as_of):
            return self.preview(EDITED_SINCE_PREVIEW)
        if self._action == "purge" and form.text("count").strip() not in (str(len(ids)), f"{len(ids):,}"):
            return self.preview("Nothing was erased. To confirm, type the number of executions.")
        options = self._options | {"note": self._note, "unchanged_since": as_of}
        command_id = BULK_COMMAND + digest(form.text("token")) if self._action in _REPAIRS else None
        if command_id:
            options |= {"per_second": self._pace, "command_id": command_id}
        results = ctx.act_on_many(self._action, ids, **options)
        if form.has("alone") and len(results) == 1 and results[0].done:
            return see_other(ctx.url_of("executions", ids[0]))
        return see_other(progress_url(ctx, form, results, command_id))

    def preview(self, conflict: str | None = None) -> Response:
        ctx, form, ticked = self._ctx, self._form, self._ticked
        query, corrections = QueryParams(form.text("filters")), self._options.get("corrections") or {}
        ids, rest_after, since, filters = ticked or list(corrections), None, form.previewed_at(), chosen_in(query)
        if form.has("all"):
            check_all_used(query)
            filter, begun_by = filter_of(filters, ctx), form.number("begun_by") or since
            ids, rest_after = ctx.matching(self._action, filter, form.number("after"), begun_by)
        options = self._options | {"per_second": self._pace, "unchanged_since": since}
        if self._action == "purge":  # Without a note, it would also take those that have only that of their purge.
            options["note"] = "any"
        results = [] if form.errors else self._dry_run(ids, **options)
        done, refused = [result for result in results if result.done], defaultdict[str, list[BulkResult]](list)
        for result in results:
            if not result.done:
                refused[result.reason].append(result)
        listed = [each for group in (done, *refused.values()) for each in group[:_MOST_LISTED]]
        as_of, is_alone = since or (results[0].as_of if results else None), form.has("alone") and len(ticked) == 1
        back = ctx.url_of("executions", ticked[0]) if is_alone else ctx.url("executions", **filters)
        executions, accepted = self._executions(listed), [result.id for result in done]
        return render(
            ctx,
            "action.html",
            409 if conflict else 422 if form.errors else 200,
            now=ctx.ledger.now(),
            action=self._action,
            is_repair=self._action in _REPAIRS,
            form=form,
            conflict=conflict,
            ticked=ticked,
            total=len(ids),
            done=done,
            refused=refused,
            most_listed=_MOST_LISTED,
            executions=executions,
            pauses=self._pauses(executions, is_all=len(listed) == len(results)),
            steps=_steps_in(results),
            undo=ctx.ledger.plan(ids[0]) if self._action == "undo" and len(ids) == len(done) == 1 else None,
            corrected=len(corrections.keys() & accepted),
            unselected=sorted(corrections.keys() - set(ids)),
            back=back,
            address=self.address or back,
            confirmation={
                "ids": _IDS.dump_json(accepted).decode(),
                "as_of": "" if as_of is None else as_of,
                "previewed": self._digest(accepted, as_of),
                "token": secrets.token_hex(16),
                "rest_after": rest_after or "",
            },
            **_summed_up(done),
        )

    def _pauses(self, listed: dict[str, Execution], is_all: bool) -> list[PauseInfo]:
        """Those that would hold what the action makes due."""
        if self._action not in (*_REPAIRS, "undo"):
            return []
        flows = {None, *(each.flow for each in listed.values())}
        return [each for each in self._ctx.ledger.pauses() if each.flow in flows or not is_all]

    def _executions(self, results: Sequence[BulkResult]) -> dict[str, Execution]:
        return {each.id: self._ctx.ledger.get(each.id) for each in results if each.reason != UNKNOWN_EXECUTION}


def _steps_in(results: Sequence[BulkResult]) -> list[str]:
    return list(dict.fromkeys(step for result in results for step in (*result.reuses, *result.runs)))


def _summed_up(done: Sequence[BulkResult]) -> dict[str, Any]:
    alike = defaultdict[tuple[object, ...], list[BulkResult]](list)
    for it in done:
        if it.runs or it.reuses or it.given:
            alike[it.runs, it.reuses, it.given, it.repeats, it.conditional].append(it)
    plans = sorted(alike.values(), key=len, reverse=True)
    return {
        "plans": plans[:_MOST_PLANS],
        "other_plans": sum(map(len, plans[_MOST_PLANS:])),
        "repeats": Counter(step for it in done for step in it.repeats),
        "replaced": Counter((it.removed, it.added) for it in done if it.added),
        "last_due_at": max((it.due_at for it in done if it.due_at), default=None),
    }
