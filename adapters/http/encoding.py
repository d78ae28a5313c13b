"""Bodies and queries as they go on the wire."""

from collections.abc import Mapping
from urllib.parse import quote, urlencode

from pydantic_core import to_json

Fields = Mapping[str, object]
"""Of a query or a form. A field that is None is left out."""


def json_bytes(value: object) -> bytes:
    """Compact UTF-8. A limit on a whole body applies to the length of this."""
    return to_json(value)


def url_encoded(fields: Fields) -> str:
    return urlencode({name: value for name, value in fields.items() if value is not None}, quote_via=quote)


def present(**fields: object) -> dict[str, object]:
    """The fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}
