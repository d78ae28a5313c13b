"""A newsroom with something on every page of the console."""

import asyncio
from contextlib import asynccontextmanager
from datetime import date
from types import SimpleNamespace
from typing import Literal
from urllib.parse import urlencode

from pydantic import BaseModel, Field

from benchmarks.load import free_port
from reach_fabric import App, Context, Message, Permanent, Question
from reach_fabric.fabric.history.archive import Archive
from reach_fabric.fabric.history.files import files_of
from reach_fabric.fabric.history.rows import Row
from reach_fabric.protocols.reports import REPORTS
from tests.gateway.support import running_gateway
from tests.support import until

HOSTILE = (
    "\"'></textarea></title></pre><img class=pwned src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}"
)
WORDLESS = {"overview", "by-day", "report-failures", "report-tasks", "report-conversations"}
"""The pages that show none of the users' words."""


def config_with(words=""):
    both = {"replies": True, "receipts": ["delivered", "read"]}
    readers = {f"reader-{n}": {"addresses": {"chat": f"r{n}"}, "tags": ["reader"]} for n in range(6)}
    editor = {"name": f"Night editor{words}", "tags": ["staff"], "timezone": "Europe/Berlin"}
    port = free_port()
    return {
        "channels": {
            "mail": {"type": "console", "abilities": {**both, "address": "email"}},
            "chat": {"type": "console", "abilities": both},
        },
        "people": {
            "editor": {**editor, "addresses": {"mail": "ed@example.com", "chat": f"ed{words}"}},
            **readers,
        },
        "templates": {"weekly": {"text": f"This week's stories{words}"}},
        "policy": {"storms": False, "quiet_hours": False},
        "limits": {"backoff": 0.02},
        "callbacks": {"public_url": f"http://127.0.0.1:{port}", "port": port},
    }


def newsroom(words=""):
    """`words` is added to every text that a user or an agent could write."""
    app, world = App("newsroom"), SimpleNamespace(is_mended=False, go_on=asyncio.Event())

    class Invoice(BaseModel):
        total: float = Field(ge=0, description=f"With tax{words}")
        currency: Literal["EUR", "USD"]
        due: date | None = None

    @app.agent
    async def archive(ctx: Context, url: str) -> str:
        return f"A stored copy of {url}{words}"

    @app.agent(attempts=2, handoff=[archive])
    async def summarize(ctx: Context, url: str) -> str:
        await asyncio.sleep(0.03)
        if "slow" in url:
            raise TimeoutError(f"the site did not answer{words}")
        return f"About {url}"

    @app.agent
    async def planner(ctx: Context, urls: list[str]) -> str:
        ctx.progress(f"reading {len(urls)} pages{words}")
        await asyncio.gather(*(ctx.ask(summarize, url) for url in urls))
        question = Question(
            f"The draft is ready.{words}", title=f"Publish?{words}", choices=["publish", f"drop{words}"]
        )
        return (await ctx.ask("person:editor", question)).choice

    @app.agent
    async def publish(ctx: Context, story: str) -> str:
        if not world.is_mended:
            raise Permanent(f"the site refused the upload{words}")
        ctx.progress("uploading")
        await world.go_on.wait()
        return f"{story} is online"

    @app.agent(handoff=["person:editor"])
    async def invoices(ctx: Context, scan: str) -> Invoice:
        raise Permanent(f"the scan cannot be read{words}")

    return app, world


@asynccontextmanager
async def busy_newsroom(words=""):
    app, world = newsroom(words)
    async with running_gateway(app, config=config_with(words)) as gate:
        fabric, conversation = gate.fabric, f"morning-issue{words}"
        urls = ["example.com/slow", *(f"example.com/{n}{words}" for n in range(8))]
        fabric.break_channel("mail", "permanent")
        notice = await fabric.submit(
            "person:editor", Message(f"Work begins{words}"), conversation=conversation
        )
        await notice.result()
        await fabric.receipt(fabric.sent[-1], "read")
        fabric.break_channel("mail", None)
        plan = await fabric.submit("planner", urls, key=f"front-page{words}", conversation=conversation)
        failure = await fabric.submit("publish", f"The story{words}")
        handed = await fabric.submit("invoices", f"scan-12.pdf{words}")
        campaign = await fabric.campaigns.start("reader", Message(template="weekly"))
        await campaign.result()
        await fabric.receipt(next(sent for sent in fabric.sent if sent.person == "reader-0"), "read")
        await fabric.record(notice.id, f"purchase{words[:80]}", value=30)
        later = await fabric.campaigns.start("reader or staff", Message(f"A survey{words}"), delay=3600)
        Archive(files_of(fabric._session)).add(_past_week(await fabric._session.store.now(), words))
        await until(lambda: _all_asked(fabric))
        await fabric.settle()
        pages = {
            "overview": "",
            "tasks": "/tasks",
            "task": f"/tasks/{plan.id}",
            "message": f"/tasks/{notice.id}",
            "failure": f"/tasks/{failure.id}",
            "handed": f"/tasks/{handed.id}",
            "conversation": "/conversation?" + urlencode({"id": conversation}),
            "review": "/review",
            "questions": "/questions",
            "people": "/people",
            "person": "/people?find=editor",
            "campaigns": "/campaigns",
            "by-day": "/reports?by=day",
            **{f"report-{name}": f"/reports?report={name}" for name in REPORTS},
            "report-person": "/reports?report=person&person=editor",
        }
        tasks = {"notice": notice, "plan": plan, "failure": failure, "handed": handed, "later": later}
        pages = {name: f"/console{path}" for name, path in pages.items()}
        yield SimpleNamespace(gate=gate, fabric=fabric, world=world, pages=pages, **tasks)


def _past_week(now, words):
    rows = []
    for n in range(600):
        at, variant = now - (1 + int(n**0.8) % 7) * 86_400_000, "ab"[n % 2]
        labels = {
            "channel": ["mail", "chat", f"sms{words}"][n % 3],
            "template": f"weekly{words}",
            "variant": variant,
        }
        ids = {"task_id": f"{n:032x}", "message_id": f"{n:032x}", "created_at": at, "sent_at": at}
        for step, event in enumerate(
            ["sent", "delivered", "opened", "clicked"][: 1 + n % 7 * (2 + n % 2) // 4]
        ):
            figures = {"latency_ms": 20 + n % 50 * 9 * 3**step, "cost": None if step else n % 3 / 100}
            rows.append(Row(time=at, kind="delivery", event=event, **labels, **ids, **figures))
    return rows


async def _all_asked(fabric):
    return len(await fabric.replies.open(None)) == 2
