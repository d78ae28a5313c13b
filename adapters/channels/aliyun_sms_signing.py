"""Alibaba Cloud's V3 request signature, ACS3-HMAC-SHA256, for calls with an empty body."""

import hashlib
import hmac
from collections.abc import Mapping
from urllib.parse import quote

EMPTY_BODY_HASH = hashlib.sha256().hexdigest()
_ALGORITHM = "ACS3-HMAC-SHA256"


def canonical_query(parameters: Mapping[str, object]) -> str:
    """What is signed, and also what goes on the wire."""
    return "&".join(f"{name}={quote(str(parameters[name]), safe='')}" for name in sorted(parameters))


def authorization(key_id: str, secret: str, query: str, headers: Mapping[str, str]) -> str:
    """For a POST to `/`. Every header is signed, and its name must be in lower case."""
    names = sorted(headers)
    lines, signed = "".join(f"{name}:{headers[name].strip()}\n" for name in names), ";".join(names)
    request = "\n".join(("POST", "/", query, lines, signed, EMPTY_BODY_HASH))
    text = f"{_ALGORITHM}\n{hashlib.sha256(request.encode()).hexdigest()}"
    signature = hmac.digest(secret.encode(), text.encode(), "sha256").hex()
    return f"{_ALGORITHM} Credential={key_id},SignedHeaders={signed},Signature={signature}"
