"""What is known of a remote task, put together from its snapshots and updates."""

from typing import Any, cast

from a2a import types
from a2a.types import TaskState
from a2a.utils.constants import INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES

from reach_fabric.adapters.a2a.parts import NotPlain, artifact_json, message_json, plain, value_in
from reach_fabric.fabric.host.context import Context
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.outcomes import Permanent


class Mirror:
    """It passes the task's notes on as progress, and its chunks as emitted data."""

    def __init__(self, ctx: Context, answered: str | None) -> None:
        """`answered` marks the question that has been answered, which a snapshot may still show."""
        self._ctx, self._answered = ctx, answered
        self.task_id = self.context_id = ""
        self.status = types.TaskStatus()
        self._artifacts: dict[str, types.Artifact] = {}
        self._sizes: dict[str, int] = {}
        self._emitted: dict[str, int] = {}
        self._noted = ""

    @property
    def mark(self) -> str | None:
        """Tells this status from any other of the task, if anything does."""
        told = self.status.message.message_id, self.status.timestamp.ToNanoseconds()
        return derived_id(told[0] or told[1]) if any(told) else None

    @property
    def has_ended(self) -> bool:
        return self.status.state in TERMINAL_TASK_STATES

    @property
    def has_stopped(self) -> bool:
        is_old = self._answered is not None and self.mark == self._answered
        return self.has_ended or (self.status.state in INTERRUPTED_TASK_STATES and not is_old)

    @property
    def words(self) -> str:
        return "\n".join(part.text for part in self.status.message.parts if part.HasField("text"))

    @property
    def details(self) -> dict[str, Any]:
        """The first object among the data of its status."""
        values = (plain(part.data) for part in self.status.message.parts if part.HasField("data"))
        return next((value for value in values if isinstance(value, dict)), {})

    def take(self, response: types.StreamResponse) -> None:
        match response.WhichOneof("payload"):
            case "message":
                self.status = types.TaskStatus(state=TaskState.TASK_STATE_COMPLETED, message=response.message)
            case "task":
                self.task_id, self.context_id = response.task.id, response.task.context_id
                self._take_status(response.task.status)
                self._artifacts, self._sizes = {}, {}
                for artifact in response.task.artifacts:
                    self._take_artifact(artifact, appends=False, is_whole=self.has_ended)
            case "status_update":
                update = response.status_update
                self.task_id, self.context_id = update.task_id, update.context_id
                self._take_status(update.status)
            case "artifact_update":
                chunk = response.artifact_update
                self.task_id, self.context_id = chunk.task_id, chunk.context_id
                self._take_artifact(chunk.artifact, chunk.append, chunk.last_chunk and not chunk.append)

    def _take_status(self, status: types.TaskStatus) -> None:
        self.status = status
        is_at_work = status.state in (TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)
        if is_at_work and (words := self.words) and (note := f"{self.mark}{words}") != self._noted:
            fraction, self._noted = self.details.get("fraction"), note
            is_fraction = type(fraction) in (int, float) and 0 <= cast(float, fraction) <= 1
            self._ctx.progress(words, fraction=fraction if is_fraction else None)

    def _take_artifact(self, artifact: types.Artifact, appends: bool, is_whole: bool) -> None:
        name = artifact.artifact_id
        if appends and name in self._artifacts:
            self._artifacts[name].parts.extend(artifact.parts)
            self._sizes[name] += artifact.ByteSize()
        else:
            self._artifacts[name], self._sizes[name] = artifact, artifact.ByteSize()
        if sum(self._sizes.values()) > self._ctx.limits.payload:
            raise Permanent(f"its artifacts are over {self._ctx.limits.payload:,} bytes (limits.payload)")
        if is_whole:
            return
        # After a reconnect, the parts that were passed on already come again.
        parts, passed_on = self._artifacts[name].parts, self._emitted.get(name, 0)
        for part in parts[passed_on:]:
            if part.HasField("text") or part.HasField("data"):
                self._ctx.emit(part.text if part.HasField("text") else plain(part.data))
        self._emitted[name] = max(passed_on, len(parts))

    def result(self) -> Any:
        """Text, one value, or with anything else what `Artifact`s or an `A2AMessage` are read from."""
        artifacts, message = [one for one in self._artifacts.values() if one.parts], self.status.message
        try:
            if not artifacts:
                return value_in(message.parts, "\n") if message.parts else None
            values = [value_in(artifact.parts, "") for artifact in artifacts]
            if len(values) == 1:
                return values[0]
            if all(isinstance(value, str) for value in values):
                return "\n\n".join(values)
        except NotPlain:
            pass
        return [artifact_json(artifact) for artifact in artifacts] or message_json(message)
