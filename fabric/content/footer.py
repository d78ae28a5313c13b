"""What follows a message's body: its links, and the ways to answer a question."""

from collections.abc import Sequence

from reach_fabric.fabric.content.phrases import Phrases
from reach_fabric.protocols.content import Attachment, Message, Question
from reach_fabric.protocols.delivery import Reply
from reach_fabric.protocols.markup.outline import Block, Indent, Outline, Run
from reach_fabric.protocols.wording import clip

_NAMES_SHOWN = 200
"""Characters."""


def links_of(message: Message) -> Outline:
    labelled = [(message.action.label, message.action.url)] if message.action else []
    labelled += [(file.name, file.url) for file in message.attachments if file.url]
    return [Block([Run(label, "link", url)], apart=not place) for place, (label, url) in enumerate(labelled)]


def note_of_left_out(files: Sequence[Attachment], phrases: Phrases) -> Outline:
    names = clip(", ".join(file.name for file in files), _NAMES_SHOWN)
    return [Block([Run(phrases.left_out.format(names))])] if files else []


def ways_to_answer(message: Message, reply: Reply | None, phrases: Phrases) -> Outline:
    if not isinstance(message, Question):
        return []
    blocks = []
    for number, choice in enumerate(message.choices, 1):
        marker = f"{number}. " if message.is_numbered else "- "
        blocks.append(Block([Run(choice)], indents=(Indent(marker, " " * len(marker)),), apart=False))
    if isinstance(fields := (message.schema or {}).get("properties"), dict) and fields:
        blocks.append(Block([Run(phrases.fields.format(clip(", ".join(fields), _NAMES_SHOWN)))], apart=False))
    if reply and reply.code:
        blocks.append(Block([Run(phrases.reply_with.format(f"#{reply.code}"))], apart=False))
    if reply and reply.url:
        blocks.append(Block([Run(f"{phrases.answer_at} "), Run(reply.url, "link", reply.url)], apart=False))
    if blocks:
        blocks[0].apart = True
    return blocks
