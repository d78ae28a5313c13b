"""An app under `app.test`, with its gateway on a free port."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.load import free_port
from reach_fabric.adapters.gateway.tokens import TOKEN_FILE, Tokens
from reach_fabric.testing.kit import TestFabric


@dataclass
class RunningGateway:
    fabric: TestFabric
    port: int
    operator: str

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def tokens(self):
        return Tokens(self.fabric._session)

    async def token(self, name, scopes=("agents",), **options):
        return await self.tokens.create(name, scopes, **options)

    def client(self, token=None, **options):
        """The operator's by default, and with "" nobody's."""
        token = self.operator if token is None else token
        headers = {"authorization": f"Bearer {token}"} if token else {}
        # Loading certificates would take longer than most tests.
        options = {"timeout": 30, "trust_env": False, "verify": False, **options}
        return httpx.AsyncClient(base_url=self.url, headers=headers, **options)


@asynccontextmanager
async def running_gateway(app, config=None, **options):
    config = dict(config or (app.config if isinstance(app.config, dict) else {}))
    config["gateway"] = {"port": free_port(), **(config.get("gateway") or {})}
    async with app.test(config=config, **options) as fabric:
        operator = Path(fabric._session.settings.data_dir, TOKEN_FILE).read_text().strip()
        yield RunningGateway(fabric, config["gateway"]["port"], operator)


async def send(http, to, payload=None, *, wait=None, headers=None, **options):
    query = {} if wait is None else {"wait": wait}
    return await http.post(
        "/v1/tasks", json={"to": to, "payload": payload, **options}, params=query, headers=headers
    )


async def submitted(http, to, payload=None, **options):
    """The path of a new task."""
    answer = await send(http, to, payload, **options)
    assert answer.is_success, answer.text
    return f"/v1/tasks/{answer.json()['id']}"


def refusal(answer):
    return answer.status_code, answer.json()["error"]["code"]


def lines_of(answer):
    return [json.loads(line) for line in answer.text.splitlines()]
