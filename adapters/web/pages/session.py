"""Whether the browser is still signed in. An open form asks before it is sent, so that nothing typed is lost."""

from starlette.responses import Response

from ..request_context import Auditor
from .rendering import page_router, render

router = page_router()


@router.get("/session")
def session_page(ctx: Auditor) -> Response:
    """Opened in a tab of its own, it also leads through the sign-in, be that the console's or its host's."""
    return render(ctx, "session.html")
