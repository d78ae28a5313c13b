"""What a channel of your own needs to speak HTTP."""

from reach_fabric.adapters.http.answer import HttpAnswer
from reach_fabric.adapters.http.channel import Codes, HttpChannel
from reach_fabric.adapters.http.encoding import json_bytes
from reach_fabric.adapters.http.settings import BaseUrl, Credential, HttpSettings, SecretUrl
from reach_fabric.adapters.http.tokens import Token
from reach_fabric.protocols.inbound import require_fresh, require_match
from reach_fabric.protocols.markup.dialect import Dialect

__all__ = [
    "BaseUrl",
    "Codes",
    "Credential",
    "Dialect",
    "HttpAnswer",
    "HttpChannel",
    "HttpSettings",
    "SecretUrl",
    "Token",
    "json_bytes",
    "require_fresh",
    "require_match",
]
