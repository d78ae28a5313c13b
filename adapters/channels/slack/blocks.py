"""An outline as Block Kit's rich text. Unlike mrkdwn, which has no escapes, it shows any words as given."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from reach_fabric.protocols.delivery import Button
from reach_fabric.protocols.markup.dialect import aligned, is_followed, styles_in
from reach_fabric.protocols.markup.outline import Block, Outline, Run
from reach_fabric.protocols.markup.text import split_addresses, unix_lines
from reach_fabric.protocols.markup.writing import rows_of, text_of
from reach_fabric.protocols.wording import clip

Element = dict[str, Any]

_BROADCASTS = {"all": "channel", "here": "here"}
_LONGEST_LABEL = 75


def blocks_of(outline: Outline, mentions: Sequence[str], buttons: Sequence[Button]) -> list[Element]:
    parts = list(_parts(outline))
    if mentions:
        pings = [element for name in mentions for element in (_mention(name), _text(" "))]
        parts.insert(0, {"type": "rich_text_section", "elements": pings})
    blocks: list[Element] = [{"type": "rich_text", "elements": parts}] if parts else []
    if buttons:
        blocks.append({"type": "actions", "elements": [*map(_button, buttons)]})
    return blocks


def _parts(outline: Outline) -> Iterator[Element]:
    part: Element = {}
    previous = Block()
    for block in outline:
        kind, elements = _block(block, previous)
        previous = block
        if not elements:
            continue
        if part.get("type") == kind != "rich_text_preformatted":
            part["elements"] += [_text("\n\n" if block.apart else "\n"), *elements]
        else:
            # It is filled in further after it is yielded.
            yield (part := {"type": kind, "elements": elements})


def _block(block: Block, previous: Block) -> tuple[str, list[Element]]:
    runs = block.runs
    if block.kind == "pre":
        code = unix_lines(text_of(runs)).strip("\n")
        return "rich_text_preformatted", [_text(code)] if code else []
    if block.kind == "table":
        if columns := aligned(rows := rows_of(runs)):
            return "rich_text_preformatted", [_text(columns)]
        runs = [
            run
            for row in rows
            for place, cell in enumerate(row)
            for run in (Run(" | " if place else "\n"), *cell)
        ][1:]
    elif block.kind == "hr":
        runs = [Run("———")]
    elif block.kind != "p":
        runs = [replace(run, emphasis="**") for run in runs]
    items = [indent for indent in block.indents if indent.first != "> "]
    margin = "".join(item.rest * 2 if item in previous.indents else item.first for item in items)
    elements = [element for run in (Run(margin.replace("- ", "• ")), *runs) for element in _elements(run)]
    return "rich_text_section" if len(items) == len(block.indents) else "rich_text_quote", elements


def _elements(run: Run) -> Iterator[Element]:
    styles = {**styles_in(run.emphasis), "code": run.kind == "code"}
    style = {"style": {name: True for name in styles if styles[name]}} if any(styles.values()) else {}
    if is_followed(run.url):
        yield {"type": "link", "url": run.url, "text": run.text or run.url, **style}
        return
    text = unix_lines(text_of([replace(run, emphasis="")]))
    for place, piece in enumerate([text] if run.kind == "code" else split_addresses(text)):
        if piece:
            yield {"type": "link", "url": piece, **style} if place % 2 else {**_text(piece), **style}


def _text(text: str) -> Element:
    return {"type": "text", "text": text}


def _mention(name: str) -> Element:
    if name in _BROADCASTS:
        return {"type": "broadcast", "range": _BROADCASTS[name]}
    return (
        {"type": "usergroup", "usergroup_id": name} if name[0] == "S" else {"type": "user", "user_id": name}
    )


def _button(button: Button) -> Element:
    label = {"type": "plain_text", "text": clip(button.label, _LONGEST_LABEL), "emoji": False}
    if button.data is None:
        return {"type": "button", "text": label, "url": button.url}
    return {"type": "button", "text": label, "action_id": button.data, "value": button.data}
