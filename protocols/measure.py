"""The length of a text as a provider counts it."""

from reach_fabric.protocols.abilities import Abilities, Unit

# 3GPP TS 23.038: the default alphabet, and its extension, whose characters take two places.
_GSM = frozenset(
    "@£$¥èéùìòÇ\nØø\rÅåΔ_ΦΓΛΩΠΨΣΘΞÆæßÉ !\"#¤%&'()*+,-./0123456789:;<=>?"
    "¡ABCDEFGHIJKLMNOPQRSTUVWXYZÄÖÑÜ§¿abcdefghijklmnopqrstuvwxyzäöñüà"
)
_GSM_EXTENSION = frozenset("\f^{}\\[~]|€")
_GSM_SEGMENT, _UNICODE_SEGMENT = (160, 153), (70, 67)
"""Places in a lone segment, and in each of several."""


def length_of(text: str, unit: Unit) -> int:
    match unit:
        case "characters":
            return len(text)
        case "bytes":
            return len(text.encode())
        case "utf16":
            return len(text.encode("utf-16-le")) // 2
    return _segments(text)


def most_characters(abilities: Abilities) -> int:
    """No longer text can fit a channel that has a size."""
    return (abilities.size or 0) * (_GSM_SEGMENT[0] if abilities.unit == "sms" else 1)


def fits(text: str, abilities: Abilities) -> bool:
    if abilities.size is None:
        return True
    return len(text) <= most_characters(abilities) and length_of(text, abilities.unit) <= abilities.size


def _segments(text: str) -> int:
    if set(text) - _GSM <= _GSM_EXTENSION:
        (alone, each), widths = _GSM_SEGMENT, [1 + (letter in _GSM_EXTENSION) for letter in text]
    else:
        (alone, each), widths = _UNICODE_SEGMENT, [1 + (letter > "\uffff") for letter in text]
    if sum(widths) <= alone:
        return 1
    # A character of two places is never split between segments.
    segments, used = 1, 0
    for width in widths:
        segments, used = (segments + 1, width) if used + width > each else (segments, used + width)
    return segments
