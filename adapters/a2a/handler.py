"""A2A's operations, for the SDK's JSON-RPC and HTTP+JSON bindings. It keeps nothing between requests."""

import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers.request_handler import RequestHandler
from a2a.utils import errors
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE, TERMINAL_TASK_STATES
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import validate_history_length, validate_page_size
from msgspec.structs import replace

from reach_fabric.adapters.a2a import pushes
from reach_fabric.adapters.a2a.call import Call
from reach_fabric.adapters.a2a.views import STATES, task_of
from reach_fabric.adapters.gateway.answers import problem_of
from reach_fabric.fabric.store.dialogues import Filter
from reach_fabric.protocols.errors import TaskGone

_USUAL_HISTORY = 100
_PAGE_TOKEN = re.compile(r"([0-9a-f]{44})?")
_STATES_BY_NAME = {named: state for state, named in STATES.items()}
_NO_STATE = None, "", 0, "0", "TASK_STATE_UNSPECIFIED"
_ASKING = types.TaskState.TASK_STATE_INPUT_REQUIRED


@contextmanager
def _serving(params: Any, context: ServerCallContext) -> Iterator[Call]:
    """Checks the request, and turns the fabric's errors into A2A's."""
    try:
        # For a message, that would walk all of its data, and take a quarter of the request's time.
        if not isinstance(params, types.SendMessageRequest):
            validate_proto_required_fields(params)
        yield context.state["call"]
    except errors.A2AError:
        raise
    except TaskGone:
        raise errors.TaskNotFoundError from None
    except Exception as error:
        status, problem = problem_of(error)
        raise (errors.InvalidParamsError if status < 500 else errors.InternalError)(problem.message) from None


def _history(asked: Any, usual: int = _USUAL_HISTORY) -> int:
    validate_history_length(asked)
    return int(asked.history_length) if asked.HasField("history_length") else usual


class Handler(RequestHandler):
    async def on_message_send(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> types.Task | types.Message:
        with _serving(params, context) as call:
            history = _history(params.configuration)
            task_id, _ = await call.take(params)
            if params.configuration.return_immediately:
                return task_of(await call.dialogues.read(task_id, history))
            record = await call.until_stopped(task_id, history)
            task = task_of(record)
        # An agent that returned a message, and asked nothing, needs no task.
        if record.state == "done" and task.status.HasField("message") and not params.message.task_id:
            task.status.message.ClearField("task_id")
            return task.status.message
        return task

    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _serving(params, context) as call:
            history = _history(params.configuration)
            task_id, logged = await call.take(params)
            record = await call.dialogues.read(task_id, history, with_result=logged is None)
            if logged is not None:
                # However quick the task was, the stream tells all that followed the message.
                record = replace(record, state="working", logged=logged, note=None, causes=[])
            yield task_of(record)
            if record.state == "working":
                async with aclosing(call.updates(record)) as updates:
                    async for update in updates:
                        yield update
                        if isinstance(update, types.TaskStatusUpdateEvent) and update.status.state == _ASKING:
                            return

    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _serving(params, context) as call:
            record = await call.dialogues.read(params.id, _USUAL_HISTORY, with_result=False)
            if STATES[record.state] in TERMINAL_TASK_STATES:
                raise errors.UnsupportedOperationError("the task has ended, so get it instead")
            yield task_of(record)
            async with aclosing(call.updates(record)) as updates:
                async for update in updates:
                    yield update

    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> types.Task:
        with _serving(params, context) as call:
            return task_of(await call.dialogues.read(params.id, _history(params)))

    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> types.Task:
        with _serving(params, context) as call:
            await call.dialogues.read(params.id, with_result=False)
            await call.caller.fabric.task(params.id).cancel()
            record = await call.dialogues.read(params.id, _USUAL_HISTORY, with_result=False)
            if record.state != "cancelled":
                raise errors.TaskNotCancelableError("the task has ended")
            return task_of(record)

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        with _serving(params, context) as call:
            size = params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
            validate_page_size(size)
            if not _PAGE_TOKEN.fullmatch(params.page_token):
                raise errors.InvalidParamsError("pageToken must be the nextPageToken of an earlier page")
            history, state = _history(params, 0), _STATES_BY_NAME.get(params.status)
            if not params.status and await call.given("status") not in _NO_STATE:
                raise errors.InvalidParamsError("status must be a state such as TASK_STATE_WORKING")
            page = types.ListTasksResponse(page_size=size)
            if params.status and not state:
                return page
            since = max(-(-params.status_timestamp_after.ToNanoseconds() // 10**6), 0)
            matching = Filter(call.caller.name, call.agent.name, params.context_id or None, state, since)
            found = await call.dialogues.page(
                matching, params.page_token, size, history, params.include_artifacts
            )
            page.tasks.extend(map(task_of, found.records))
            page.next_page_token, page.total_size = found.next, found.total
            return page

    async def on_create_task_push_notification_config(
        self, params: pushes.Config, context: ServerCallContext
    ) -> pushes.Config:
        with _serving(params, context) as call:
            await call.dialogues.read(params.task_id, with_result=False)
            config = await pushes.checked(params, call.gateway.urls)
            await call.put_push(params.task_id, config)
            return pushes.shown(config, params.task_id)

    async def on_get_task_push_notification_config(
        self, params: types.GetTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> pushes.Config:
        with _serving(params, context) as call:
            for config in await _push_configs(call, params.task_id):
                if config.id == params.id:
                    return config
            raise errors.TaskNotFoundError("the task has no such push config")

    async def on_list_task_push_notification_configs(
        self, params: types.ListTaskPushNotificationConfigsRequest, context: ServerCallContext
    ) -> types.ListTaskPushNotificationConfigsResponse:
        with _serving(params, context) as call:
            rest = [one for one in await _push_configs(call, params.task_id) if one.id > params.page_token]
            page = rest[: params.page_size] if params.page_size > 0 else rest
            after = page[-1].id if len(page) < len(rest) else ""
            return types.ListTaskPushNotificationConfigsResponse(configs=page, next_page_token=after)

    async def on_delete_task_push_notification_config(
        self, params: types.DeleteTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> None:
        with _serving(params, context) as call:
            await call.dialogues.put_push(params.task_id, params.id, None)

    async def on_get_extended_agent_card(
        self, params: types.GetExtendedAgentCardRequest, context: ServerCallContext
    ) -> types.AgentCard:
        raise errors.UnsupportedOperationError("the public card is the whole card")


async def _push_configs(call: Call, task_id: str) -> list[pushes.Config]:
    opened = (call.seal.open(sealed) for _, sealed in sorted((await call.dialogues.pushes(task_id)).items()))
    return [pushes.shown(config, task_id) for config in opened if config]
