"""Which of a message's variants a reader gets. Their language counts before their channel."""

from functools import lru_cache
from itertools import takewhile

from reach_fabric.protocols.content import Message, Variant

_TRADITIONAL_CHINESE = frozenset({"hant", "tw", "hk", "mo"})


def variant_for(message: Message, channel: str | None, language: str | None) -> Message:
    """The message in the words that suit best, with no variants left."""
    if not message.variants:
        return message
    own = Variant.model_construct(language=message.language)
    usable = [own, *(variant for variant in message.variants if variant.channel in (None, channel))]

    def suitability(variant: Variant) -> tuple[int, bool, bool]:
        written_in = variant.language or message.language
        return closeness(language, written_in), written_in == message.language, variant.channel is not None

    best, *others = sorted(usable, key=suitability, reverse=True)
    if best is own:
        return message.model_copy(update={"variants": ()})
    chosen = {"text": best.text, "markdown": best.markdown, "html": best.html, "variants": ()}
    # A channel's variant shares the title and the action of its language.
    heirs = [best, *(other for other in others if other.language == best.language), message]
    shared = {
        name: next(filter(None, (getattr(heir, name) for heir in heirs)), None)
        for name in ("title", "action")
    }
    return message.model_copy(update={**chosen, **shared, "language": best.language or message.language})


def closeness(wanted: str | None, offered: str | None) -> int:
    """For pt-BR: 0 for another language, then more for pt-PT, for pt, and most for pt-BR itself."""
    if not wanted or not offered:
        return 0
    ours, theirs = subtags(wanted), subtags(offered)
    shared = len(list(takewhile(bool, map(str.__eq__, ours, theirs))))
    return shared and 2 * shared + (shared == len(theirs))


@lru_cache(maxsize=256)
def subtags(language: str) -> tuple[str, ...]:
    """Chinese always gets its script, so that zh-TW finds zh-Hant rather than zh."""
    first, *rest = language.lower().split("-")
    if first != "zh":
        return first, *rest
    script = "hant" if "hans" not in rest and _TRADITIONAL_CHINESE.intersection(rest) else "hans"
    return first, script, *(tag for tag in rest if tag != script)
