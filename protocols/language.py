"""A language's code, in the one spelling by which people and variants are matched."""

import re
from typing import Annotated

from pydantic import AfterValidator

_LANGUAGE = re.compile(r"([a-z]{2,3})(?:-([a-z]{4}))?(?:-([a-z]{2}|\d{3}))?((?:-[a-z\d]{4,8}){0,3})")


def _spell(name: str) -> str:
    parts = _LANGUAGE.fullmatch(name.strip().lower().replace("_", "-").partition(".")[0])
    if not parts:
        raise ValueError(f"{name[:40]!r} is not a language's code, as de, pt-BR and zh-Hans are")
    language, script, region, variants = parts.groups("")
    return "-".join(filter(None, [language, script.title(), region.upper()])) + variants


Language = Annotated[str, AfterValidator(_spell)]
