"""A stored dialogue as an A2A task, and its events as updates."""

import base64
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import pydantic_core
from a2a import types
from a2a.types import TaskState

from reach_fabric.adapters.a2a.parts import (
    data_part,
    marked,
    message_for,
    part_for,
    wire_metadata,
    wire_parts,
)
from reach_fabric.fabric.client.views import event_of
from reach_fabric.fabric.store.dialogues import DialogueRecord, DialogueState
from reach_fabric.protocols import a2a as models
from reach_fabric.protocols.events import Event, instant

Update = types.TaskStatusUpdateEvent | types.TaskArtifactUpdateEvent

STATES: dict[DialogueState, TaskState] = {
    "working": TaskState.TASK_STATE_WORKING,
    "asking": TaskState.TASK_STATE_INPUT_REQUIRED,
    "done": TaskState.TASK_STATE_COMPLETED,
    "failed": TaskState.TASK_STATE_FAILED,
    "cancelled": TaskState.TASK_STATE_CANCELED,
}
RESULT = "result"
"""The id of the first artifact. Emitted data is streamed under it too, and the result then replaces that."""


def _from_agent(record: DialogueRecord, name: object, said: Any) -> types.Message:
    ids = {"message_id": f"{record.id}-{name}", "task_id": record.id, "context_id": record.context}
    return message_for(said, role=types.Role.ROLE_AGENT, **ids)


def _note(record: DialogueRecord, event: Event) -> types.Message:
    message = _from_agent(record, event.cursor, event.text)
    if event.kind == "question":
        wanted = {name: held for name, held in event.data.items() if held}
        message.parts.extend([data_part(wanted)] if wanted else [])
    elif event.kind == "progress" and event.data:
        message.parts.append(data_part(event.data))
    return message


def _status(state: DialogueState, at: datetime, message: types.Message | None) -> types.TaskStatus:
    return types.TaskStatus(state=STATES[state], message=message, timestamp=at)


def _artifacts(result: Any) -> list[types.Artifact]:
    if result is None or marked(models.A2AMessage, result):
        return []
    several = [marked(models.Artifact, one) for one in (result if isinstance(result, list) else [result])]
    if not (several and all(several)):
        return [types.Artifact(artifact_id=RESULT, parts=[part_for(result)])]
    return [
        types.Artifact(
            artifact_id=f"{RESULT}-{place}" if place > 1 else RESULT,
            name=artifact.name,
            description=artifact.description,
            parts=wire_parts(artifact.parts),
            metadata=wire_metadata(artifact.metadata),
        )
        for place, artifact in enumerate(filter(None, several), 1)
    ]


def _reply(record: DialogueRecord, result: Any) -> types.Message | None:
    return _from_agent(record, "reply", result) if marked(models.A2AMessage, result) else None


def stored_form(message: types.Message) -> str:
    return base64.b64encode(message.SerializeToString(deterministic=True)).decode()


def _history(record: DialogueRecord) -> Iterator[types.Message]:
    for entry in reversed(record.history):
        if isinstance(entry, str):
            message = types.Message.FromString(base64.b64decode(entry))
            message.task_id, message.context_id = record.id, record.context
            yield message
        else:
            yield _note(record, event_of(*entry))


def task_of(record: DialogueRecord) -> types.Task:
    result = pydantic_core.from_json(record.result or "null")
    message: types.Message | None
    if record.causes:
        message = _from_agent(record, "failure", record.causes[0].message)
    else:
        message = _note(record, event_of(*record.note)) if record.note else _reply(record, result)
    return types.Task(
        id=record.id,
        context_id=record.context,
        status=_status(record.state, instant(record.at), message),
        artifacts=_artifacts(result),
        history=_history(record),
    )


class Updates:
    """For one stream, which began with `record`."""

    def __init__(self, record: DialogueRecord) -> None:
        self._record, self._state = record, record.state
        self._ids: dict[str, Any] = {"task_id": record.id, "context_id": record.context}
        self._streamed_run: int | None = None

    def of(self, event: Event) -> Iterator[Update]:
        record = self._record
        if event.kind == "data":
            # What this run has emitted so far is sent again, since no task holds it.
            if event.cursor > record.logged or event.run >= record.run:
                yield self._chunk(event)
        elif event.kind == "result":
            for artifact in _artifacts(event.data):
                yield types.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **self._ids)
            yield self._change("done", event, _reply(record, event.data))
        elif event.kind == "failure":
            state: DialogueState = "cancelled" if event.data["reason"] == "cancelled" else "failed"
            yield self._change(state, event, _from_agent(record, "failure", event.text))
        elif event.cursor <= record.logged:
            return
        elif event.kind == "question":
            yield self._change("asking", event, _note(record, event))
        elif event.kind == "resumed":
            yield self._change("working", event, None)
        # Another branch's progress must not take the place of an open question.
        elif self._state == "working":
            yield self._change("working", event, _note(record, event))

    def _change(self, state: DialogueState, event: Event, message: types.Message | None) -> Update:
        self._state = state
        return types.TaskStatusUpdateEvent(status=_status(state, event.at, message), **self._ids)

    def _chunk(self, event: Event) -> Update:
        """A handler that runs again emits again, so its first chunk replaces the earlier ones."""
        goes_on, self._streamed_run = self._streamed_run == event.run, event.run
        artifact = types.Artifact(artifact_id=RESULT, parts=[part_for(event.data)])
        return types.TaskArtifactUpdateEvent(artifact=artifact, append=goes_on, **self._ids)
