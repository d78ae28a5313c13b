"""A pytest plugin for the kit's own process. The kit has no way to give a token, so this adds the header."""

import os

import httpx

_send = httpx.Client.send


def _send_with_token(self, request, **options):
    if str(request.url).startswith(os.environ["TCK_SERVER"]) and "/.well-known/" not in request.url.path:
        request.headers["Authorization"] = f"Bearer {os.environ['TCK_TOKEN']}"
    return _send(self, request, **options)


httpx.Client.send = _send_with_token
