"""What a message says, for the rules that look at it."""

from hashlib import sha256

from reach_fabric.protocols.content import Message, Question, Variant
from reach_fabric.protocols.markup.versions import Versions

_CONTENT = {
    *("text", "markdown", "html", "title", "attachments", "variants", "action", "mentions"),
    *("choices", "schema"),
}


def readable_text(message: Message) -> str:
    """All that a person could read, in any version or variant: markup cannot hide a word from it."""
    wordings: list[Message | Variant] = [message, *message.variants]
    pieces = []
    for wording in wordings:
        pieces += [wording.title, wording.text]
        if wording.markdown:
            pieces.append(Versions(markdown=wording.markdown).as_text())
        if wording.html:
            pieces.append(Versions(html=wording.html).as_text())
        if wording.action:
            pieces += [wording.action.label, wording.action.url]
    pieces += [piece for file in message.attachments for piece in (file.name, file.url)]
    pieces += message.choices if isinstance(message, Question) else ()
    return "\n".join(filter(None, pieces))


def fingerprint(message: Message) -> str:
    """The same for the same content, whatever the terms on which it is sent."""
    return sha256(message.model_dump_json(include=_CONTENT, exclude_defaults=True).encode()).hexdigest()[:32]
