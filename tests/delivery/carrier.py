"""A provider that reports on what it carries: by signed callbacks, when it is asked, and by polling."""

import hmac
import json
import time
from contextlib import AsyncExitStack, asynccontextmanager

import httpx
from pydantic import SecretStr

from reach_fabric import Abilities, App, Channel, Receipt, SendFailed
from reach_fabric.adapters.callbacks.server import serve_callbacks
from reach_fabric.fabric.store.server import ask_once
from reach_fabric.protocols.channel import ChannelSettings, Polled
from reach_fabric.protocols.inbound import Ack, Inbound, Unreadable, require_fresh, require_match
from reach_fabric.testing.capture import Outbox
from reach_fabric.testing.kit import run_in_process
from tests.delivery.conftest import QUIET, queue_of
from tests.servers import closed_port

SECRET = "a-very-secret-key"


class CarrierSettings(ChannelSettings):
    secret: SecretStr = SecretStr(SECRET)


def signature(secret, at, body):
    return hmac.new(secret.encode(), f"{at}.".encode() + body, "sha256").hexdigest()


class Carrier:
    """`hooks` names what it has besides `send` and callbacks. `faults` makes a hook raise."""

    def __init__(self, *hooks, settings=None, **abilities):
        self.hooks, self.settings = hooks, settings or {}
        self.abilities = Abilities(**{"receipts": ["delivered", "read"], "replies": True, **abilities})
        self.sent, self.edited, self.asked, self.cursors, self.mailbox = [], [], [], [], []
        self.truth, self.faults, self.used, self.keys = {}, {}, 0, 0
        self.kinds, self.while_sending = {"receipt": Receipt, "reply": Inbound}, None

    def _enter(self, hook):
        if hook in self.faults:
            raise self.faults[hook]

    async def send(self, delivery):
        self._enter("send")
        self.sent.append(delivery)
        provider_id = f"m{len(self.sent)}"
        if self.while_sending:
            await self.while_sending(provider_id)
        return provider_id

    async def look_up(self, delivery):
        assert delivery.tried_ago > 0
        return next((f"m{n}" for n, one in enumerate(self.sent, 1) if one.message == delivery.message), False)

    async def status(self, sent):
        self.asked.append(sent)
        self._enter("status")
        return Receipt(None, said, sent.provider_id) if (said := self.truth.get(sent.provider_id)) else None

    async def poll(self, cursor):
        self.cursors.append(cursor)
        self._enter("poll")
        first = int(cursor or 0)
        end = min(first + 2, len(self.mailbox))
        return Polled(self.mailbox[first:end], str(end), more=end < len(self.mailbox))

    async def quota_used(self, day):
        self._enter("quota_used")
        return self.used

    async def edit(self, provider_id, delivery):
        self._enter("edit")
        self.edited.append((provider_id, delivery.message.plain))

    async def issue_key(self):
        self._enter("issue_key")
        self.keys += 1
        return f"key-{self.keys}"

    async def probe(self):
        self._enter("probe")

    def nonce(self, callback):
        return callback.headers["x-at"]

    async def verify(self, callback):
        at = callback.headers.get("x-at", "")
        require_match(callback.headers.get("x-signature"), signature(SECRET, at, callback.body))
        require_fresh(at)
        return Ack(callback.query["echo"]) if callback.method == "GET" else Ack.json({"code": 0})

    async def parse(self, callback):
        return [self._event(**item) for item in callback.json()["items"]] if callback.body else []

    def _event(self, kind="receipt", **fields):
        if kind not in self.kinds:
            return Unreadable(f"no such kind as {kind} for {SECRET}")
        return self.kinds[kind](**({"delivery_id": None} if kind != "reply" else {}) | fields)

    def adapter(self):
        hooks = {hook: getattr(self, hook) for hook in ("send", "verify", "parse", *self.hooks)}
        return type(
            "Carried", (Channel,), {"Settings": CarrierSettings, "abilities": self.abilities, **hooks}
        )


class Exchange:
    """A running app, and its providers' side of its callback server."""

    def __init__(self, fabric, plan, client, url):
        self.fabric, self.plan, self.client, self.url = fabric, plan, client, url

    async def call(self, body, channel="sms", secret=SECRET, at=None, method="POST", query="", **headers):
        at = str(time.time() if at is None else at)
        headers |= {"x-at": at, "x-signature": signature(secret, at, body)}
        url = f"{self.url}/channels/{channel}{query}"
        return await self.client.request(method, url, content=body, headers=headers)

    async def tell(self, *items, **options):
        return (await self.call(json.dumps({"items": items}).encode(), **options)).status_code

    async def report(self, provider_id, status, channel="sms", **fields):
        assert (
            await self.tell({"provider_id": provider_id, "status": status, **fields}, channel=channel) == 200
        )

    async def status(self, message):
        return (await self.fabric.delivery(message.id)).status

    async def counts(self, channel="sms"):
        return (await queue_of(self.fabric, channel)).deliveries

    async def keys(self, pattern="*"):
        return await ask_once(self.fabric.redis_url, "KEYS", pattern)

    async def dump(self, key):
        await ask_once(self.fabric.redis_url, "CONFIG", "SET", "rdbcompression", "no")
        return key + (await ask_once(self.fabric.redis_url, "DUMP", key) or b"")

    async def stored(self):
        """All of Redis."""
        return b"".join([await self.dump(key) for key in await self.keys()])


@asynccontextmanager
async def exchange(config=None, agents=(), **carriers):
    """Ann has an address on each channel, and Bo on the first."""
    with closed_port() as port:
        url = f"http://127.0.0.1:{port}"
    whole = {
        "channels": {name: {"type": f"{name}_type", **one.settings} for name, one in carriers.items()},
        "people": {
            "ann": {"addresses": {name: f"ann-{name}" for name in carriers}},
            "bo": {"addresses": {next(iter(carriers)): "bo-first"}},
        },
        "callbacks": {"public_url": url, "port": port},
        "limits": {"backoff": 0.005},
    }
    app = App("test", config=whole | QUIET | (config or {}))
    for name, carrier in carriers.items():
        app.channel(carrier.adapter(), name=f"{name}_type")
    for handler, options in agents:
        app.agent(handler, **options)
    async with AsyncExitStack() as stack:
        plan = app.plan()
        fabric = await stack.enter_async_context(run_in_process(plan, Outbox()))
        await stack.enter_async_context(serve_callbacks(fabric._session, plan.hosted))
        yield Exchange(fabric, plan, await stack.enter_async_context(httpx.AsyncClient(trust_env=False)), url)


def failing(kind, retry_after=None):
    return SendFailed(kind, f"scripted, with {SECRET}", retry_after)
