"""Chat adapters under the real engine and callback server, from a question to its answer."""

import re
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest

from reach_fabric import App, Context, Question
from reach_fabric.adapters.callbacks.server import serve_callbacks
from reach_fabric.testing.capture import Outbox
from reach_fabric.testing.kit import run_in_process
from tests.providers.test_discord import Bot
from tests.providers.test_slack import Slack
from tests.providers.test_telegram import Telegram
from tests.servers import closed_port

TYPES = {Slack: "slack", Telegram: "telegram", Bot: "discord"}


@pytest.fixture
async def site(request):
    async with AsyncExitStack() as stack:
        provider = await stack.enter_async_context(request.param().running())
        with closed_port() as port:
            url = f"http://127.0.0.1:{port}"
        config = {
            "channels": {"chat": {"type": TYPES[request.param], **provider.settings(), "per_recipient": []}},
            "people": {"ann": {"addresses": {"chat": provider.address}}},
            "callbacks": {"public_url": url, "port": port},
        }
        app, heard = App("site", config=config), []

        @app.agent(subscribes="channel:chat")
        async def desk(ctx: Context, text: str) -> None:
            heard.append(text)
            ctx.tell(ctx.sender, f"You said {text}")

        plan = app.plan()
        fabric = await stack.enter_async_context(run_in_process(plan, Outbox()))
        await stack.enter_async_context(serve_callbacks(fabric._session, plan.hosted))
        client = await stack.enter_async_context(httpx.AsyncClient(trust_env=False, verify=False))

        async def post(callback):
            response = await client.post(
                f"{url}/channels/chat", content=callback.body, headers=callback.headers
            )
            return response.status_code

        yield SimpleNamespace(provider=provider, fabric=fabric, post=post, heard=heard)


@pytest.mark.parametrize("site", TYPES, indirect=True)
async def test_only_a_true_press_answers_a_question_that_was_cut_to_fit(site):
    task = await site.fabric.submit("person:ann", Question("*Ship* <it>? " * 1000, choices=["yes", "no"]))
    await site.fabric.settle()
    [asked] = site.provider.accepted
    assert re.search(r"^\*Ship\* <it>\?.*/a/\w{26}", asked.text, re.S)
    yes, no = (site.provider.press(data, time.time()) for data in asked.buttons)
    for forgery in (*site.provider.forged(yes), replace(yes, headers={})):
        assert await site.post(forgery) == 401
    assert await site.post(no) == 200
    assert (await task.result()).choice == "no"


@pytest.mark.parametrize("site", [Slack, Telegram], indirect=True)
async def test_a_providers_resend_gives_one_reply(site):
    for age in (2, 2, 0):
        assert await site.post(site.provider.reply("hello", time.time() - age)) in (200, 204)
    await site.fabric.settle()
    assert site.heard == ["hello"]
    assert [accepted.text for accepted in site.provider.accepted] == ["You said hello"]
