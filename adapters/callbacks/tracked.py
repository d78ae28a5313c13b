"""What a tracked link answers: a redirect for a click, and an image for an open."""

import base64
import re

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from reach_fabric.fabric.delivery.tracking import Visit

_PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
_HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Robots-Tag": "noindex"}
_ROBOT = re.compile(r"(?<!cu)bot\b|crawler|spider|preview|facebookexternalhit|^whatsapp/", re.I)


def is_a_reader(request: Request) -> bool:
    """Chat apps fetch a link to show its preview, and browsers to have it ready."""
    headers = request.headers
    is_early = "prefetch" in headers.get("sec-purpose", "") + headers.get("purpose", "")
    return request.method == "GET" and not is_early and not _ROBOT.search(headers.get("user-agent", ""))


def answer_to(visit: Visit) -> Response:
    if visit.url:
        return RedirectResponse(visit.url, 302, _HEADERS)
    return Response(_PIXEL, media_type="image/gif", headers=_HEADERS)
