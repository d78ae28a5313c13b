"""Push notifications: checking a caller's config, and sending one."""

import re

import pydantic_core
from a2a import types

from reach_fabric.adapters.a2a.protobuf import as_json
from reach_fabric.adapters.http.guard import UrlGuard
from reach_fabric.protocols.channel import SendFailed
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.identity import derived_id

Config = types.TaskPushNotificationConfig

_LONGEST_ID, _LONGEST_HEADER = 200, 8000
_WORTH_REPEATING = (408, 425, 429)


def _headers(config: Config) -> dict[str, str]:
    headers, login = {"content-type": "application/json"}, config.authentication
    if config.token:
        headers["x-a2a-notification-token"] = config.token
    if login.credentials:
        headers["authorization"] = f"{login.scheme} {login.credentials}"
    return headers


async def checked(config: Config, guard: UrlGuard) -> Config:
    """With no id it is named by its URL, so that a repeated request adds no second one."""
    if len(config.id) > _LONGEST_ID or not re.fullmatch(r"[^/]*", config.id) or not config.id.isprintable():
        raise Rejected(f"a push config's id is up to {_LONGEST_ID} printable characters, with no slash")
    if not all(re.fullmatch(rf"[ -~]{{1,{_LONGEST_HEADER}}}", value) for value in _headers(config).values()):
        raise Rejected(
            f"a push config's token and credentials are up to {_LONGEST_HEADER:,} ASCII characters"
        )
    await guard.check(config.url)
    kept = Config(id=config.id or derived_id(config.url), url=config.url, token=config.token)
    if config.HasField("authentication"):
        kept.authentication.CopyFrom(config.authentication)
    return kept


def shown(config: Config, task_id: str) -> Config:
    """Credentials can be given, and never read back."""
    config.task_id = task_id
    if config.HasField("authentication"):
        config.authentication.ClearField("credentials")
    return config


async def push(guard: UrlGuard, config: Config, task: types.Task) -> None:
    """Raises `SendFailed`, or `Rejected` if the URL now leads to a private address."""
    body = pydantic_core.to_json(as_json(types.StreamResponse(task=task)))
    status = (await guard.request("POST", config.url, headers=_headers(config), body=body)).status
    if not 200 <= status < 300:
        is_passing = status >= 500 or status in _WORTH_REPEATING
        raise SendFailed("transient" if is_passing else "permanent", f"the receiver answered {status}")
