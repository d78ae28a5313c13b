"""How a task stands when a call of one of our tools returns, as structure and as words for a model."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import pydantic_core
from mcp import types

from reach_fabric.fabric.client.asked import Asked
from reach_fabric.protocols.errors import TaskFailed

State = Literal["done", "pending", "input_required", "failed", "cancelled"]


def output_schema(result: dict[str, Any]) -> dict[str, Any]:
    """References are to the top of a schema, so the definitions move there."""
    properties = {
        "task_id": {"type": "string"},
        "state": {"enum": list(get_args(State))},
        "result": {name: value for name, value in result.items() if name != "$defs"},
        "repeat": {"type": "boolean", "description": "An identical earlier call started this task."},
        "waiting": {"type": "array", "items": {"type": "string"}},
        "question": {"type": "object"},
    }
    definitions = {"$defs": result["$defs"]} if "$defs" in result else {}
    return {"type": "object", "properties": properties, "required": ["task_id", "state"], **definitions}


def tool_result(*texts: str, structured: object = None, is_error: bool = False) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=text) for text in texts]
    return types.CallToolResult(content=content, structured_content=structured, is_error=is_error)


def _json(value: object) -> str:
    return pydantic_core.to_json(value).decode()


@dataclass
class Standing:
    task_id: str
    state: State
    result: Any = None
    failure: TaskFailed | None = None
    waiting: list[str] = field(default_factory=list)
    asked: Asked | None = None
    is_repeat: bool = False
    fits: bool = True
    """Whether the result fits the tool's listed schema. A client would drop one that does not."""

    @property
    def has_ended(self) -> bool:
        return self.state not in ("pending", "input_required")

    def as_result(self, *remarks: str) -> types.CallToolResult:
        details, text = self._details()
        if self.is_repeat:
            details["repeat"] = True
            remarks += ("An identical earlier call started this task, so nothing was done a second time.",)
        structured = {"task_id": self.task_id, "state": self.state, **details}
        return tool_result(text, *remarks, structured=structured, is_error=bool(self.failure))

    def _details(self) -> tuple[dict[str, Any], str]:
        if self.failure:
            return {"reason": self.failure.reason, "error": str(self.failure)}, str(self.failure)
        if asked := self.asked:
            question = {
                "id": asked.cursor,
                "text": asked.text,
                "choices": asked.choices,
                "schema": asked.schema,
            }
            question = {name: value for name, value in question.items() if value not in (None, [])}
            advice = f'Call answer_task with task_id "{self.task_id}" and question_id {asked.cursor}.'
            return {"question": question}, f"The task asks: {_json(question)}\n{advice}"
        if self.state == "pending":
            why = "".join(f" It {why}." for why in self.waiting)
            advice = f'Call task_result with task_id "{self.task_id}" to get its result.'
            return {"waiting": self.waiting}, f"The task is still pending.{why} {advice}"
        text = self.result if isinstance(self.result, str) else _json(self.result)
        return {"result" if self.fits else "unchecked_result": self.result}, text
