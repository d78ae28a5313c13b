"""The official client, pointed at a gateway."""

import uuid

from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import new_data_part

from reach_fabric.fabric.store.server import ask_once

State = types.TaskState


async def client_of(http, agent, binding="JSONRPC", **options):
    config = ClientConfig(httpx_client=http, supported_protocol_bindings=[binding], **options)
    return await create_client(f"{str(http.base_url).rstrip('/')}/a2a/{agent}", config)


def saying(*said, configuration=None, **fields):
    """Each of `said` is a part, text or a value."""
    parts = [
        one
        if isinstance(one, types.Part)
        else types.Part(text=one)
        if isinstance(one, str)
        else new_data_part(one)
        for one in said
    ]
    message = types.Message(
        **{"message_id": uuid.uuid4().hex, **fields}, role=types.Role.ROLE_USER, parts=parts
    )
    return types.SendMessageRequest(message=message, configuration=configuration)


async def responses(client, *said, context=None, **fields):
    return [response async for response in client.send_message(saying(*said, **fields), context=context)]


async def task_after(client, *said, **fields):
    return (await responses(client, *said, **fields))[0].task


def gist(response):
    """A state or what happens to the artifact, and the first text."""
    if response.HasField("artifact_update"):
        update = response.artifact_update
        how = "result" if update.last_chunk else "append" if update.append else "begin"
        return how, update.artifact.parts[0].text
    status = response.task.status if response.HasField("task") else response.status_update.status
    words = status.message.parts[0].text if status.message.parts else ""
    return State.Name(status.state).removeprefix("TASK_STATE_").lower(), words


_READS = {
    b"string": ("GET",),
    b"hash": ("HGETALL",),
    b"list": ("LRANGE", 0, -1),
    b"zset": ("ZRANGE", 0, -1),
    b"set": ("SMEMBERS",),
    b"stream": ("XRANGE", "-", "+"),
}


async def all_of_redis(fabric):
    url, found = fabric.redis_url, []
    for key in await ask_once(url, "KEYS", "*"):
        if read := _READS.get(await ask_once(url, "TYPE", key)):
            found += [key, await ask_once(url, read[0], key, *read[1:])]
    return repr(found).encode()
