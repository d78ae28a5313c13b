"""Scenes for the pages about people, and the messages and channels that reach them."""

import asyncio
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

from standardwebhooks import Webhook

from reach_fabric import Delivery, Message, Permanent
from reach_fabric.testing.contract import ChannelContract, StandIn
from tests.docs.pages import ROOT, blocks
from tests.docs.scenes import first_sent, returning, scene, texts
from tests.docs.stage import CONFIG, HOOK

PHONE = {**HOOK, "abilities": {"address": "phone"}}
EVERY_KIND = {"channels": {**CONFIG["channels"], "sms": PHONE, "chat": HOOK}, "region": "DE", "people": {}}


@scene("people.md", "people.add")
async def directory(stage):
    fabric = await stage.run(EVERY_KIND)
    assert (await fabric.people.get("ann")).is_unsubscribed("sms", "offers")


@scene("people.md", "import_file")
async def importing(stage):
    (table,) = blocks("csv", pages=[stage.block.page])
    header, row = table.source.splitlines()
    Path("people.csv").write_text(f"{header.replace('id', 'Customer no', 1)},Notes\n{row},x\n", "utf-8")
    fabric = await stage.run(EVERY_KIND)
    assert (await fabric.people.find("crm:42")).name == "Müller, Ann"


@scene("messages.md", "Attachment")
async def message(stage):
    Path("sales.csv").write_text("week,sales\n")
    fabric = await stage.run()
    assert {sent.message.title for sent in fabric.sent} == {None, "Weekly report"}


@scene("messages.md", "template=")
async def template(stage):
    order = {"id": 7, "items": [{"name": "Tea", "price": 3}]}
    config = stage.page_config("templates") | {"channels": {**CONFIG["channels"], "sms": PHONE}}
    fabric = await stage.run(config, order=order)
    assert "Tea, $3.00" in texts(fabric)[0]


@scene("questions.md", "answer.choice")
async def question(stage):
    fabric = await stage.open(draft="Rain fell.")
    acting = asyncio.create_task(stage.act())
    await fabric.reply(await first_sent(fabric), "publish")
    await acting
    assert stage["answer"].choice == "publish"


@scene("questions.md", "def total")
async def person_in_a_chain(stage):
    def fail(ctx, scan):
        raise Permanent("unreadable")

    stage.agent("backup", fail)
    fabric = await stage.open(replace={"total": fail}, Invoice=int)
    task = await fabric.submit("total", "a scan")
    await fabric.reply(await first_sent(fabric), "42")
    assert await task.result() == 42


@scene("questions.md", "def desk")
async def desk(stage):
    config = {"channels": {"chat": HOOK}, "people": {"ann": {"addresses": {"chat": "U1"}}}}
    fabric = await stage.open(config, look_up=returning("On its way."))
    await fabric.replies.write("ann", "Where is my order?", channel="chat")
    assert (await first_sent(fabric)).text == "On its way."


@scene("questions.md", "progress_to")
async def progress(stage):
    stage.agent("planner", lambda ctx, urls: ctx.progress("reading"))
    assert texts(await stage.run(urls=[])) == ["reading"]


@scene("receipts.md")
@scene("routing.md", "escalate_after")
async def receipt(stage):
    fabric = await stage.open()
    acting = asyncio.create_task(stage.act())
    await fabric.receipt(await first_sent(fabric), "read")
    await acting
    assert stage["record"].read_at


@scene("routing.md", "@app.gate")
async def gates(stage):
    async def is_off_brand(text: str) -> bool:
        return "cheap" in text

    async def meeting_ends(person):
        return timedelta(hours=1) if person == "editor" else None

    fabric = await stage.open(is_off_brand=is_off_brand, meeting_ends=meeting_ends)
    await fabric.tell("person:editor", "Later")
    assert (await fabric.ask("person:ann", Message("So cheap"))).status == "dropped"
    await fabric.ask("person:ann", Message("Now"))
    assert texts(fabric) == ["Now"]


@scene("delivery.md", "def look_up")
async def look_up(stage):
    await stage.declare(find_page=returning(None))
    channel = SimpleNamespace(settings=SimpleNamespace(token="t"))
    assert await stage["look_up"](channel, Delivery(id="1", message=Message("Hi"))) is False


@scene("delivery.md", "ctx.deliveries")
async def deliveries(stage):
    fabric = await stage.open()
    task = await fabric.submit("person:ann", "Hi")
    await task.result()
    await stage.act(task=task)
    assert stage["latest"] == [stage["report"]]


@scene("delivery.md", "fabric.inbox")
async def inbox(stage):
    fabric = await stage.open({"channels": {"inbox": {"type": "inbox"}}, "people": {"ann": {}}})
    await fabric.ask("person:ann", "Hi")
    await stage.act()
    assert (stage["page"].unread, (await fabric.inbox.page("ann")).unread) == (1, 0)


@scene("channels.md", "standardwebhooks")
async def verifying(stage):
    secret, now, body = "plain-secret", datetime.now(UTC), '{"type": "message"}'
    headers = {"webhook-id": "1", "webhook-timestamp": str(int(now.timestamp()))}
    headers["webhook-signature"] = Webhook(secret.encode()).sign("1", now, body)
    await stage.declare()
    await stage.act(secret=secret, body=body, headers=headers)
    assert stage["event"] == {"type": "message"}


@scene("dingtalk.md")
async def mentions(stage):
    fabric = await stage.run(stage.page_config("channels"))
    assert list(fabric.sent[0].message.mentions) == ["manager4220"]


@scene("own-channels.md", "class Pager(")
async def own_channels(stage):
    config = {"channels": {"pager": {"type": "pager", "token": "t"}}, "people": {}}
    fabric = await stage.open(
        config, save_once=returning(None), call_pager=returning(SimpleNamespace(busy=False, id="7"))
    )
    for channel in ("archive", "pager"):
        await fabric.ask(f"channel:{channel}", "Hi")
    delivery = fabric.sent[0].delivery
    await stage["archive"](delivery)
    assert await stage["Pager"]("pager", stage["PagerSettings"](token="t")).send(delivery) == "7"


@scene("own-channels.md", "ChannelContract")
async def contract(stage):
    """The suite itself runs in the example that the page quotes."""
    assert stage.block.source in (ROOT / "examples/own_channel/test_pager.py").read_text()
    await stage.declare(ChannelContract=ChannelContract, PagerService=StandIn)
    assert any(name.startswith("test_") for name in dir(stage["TestPager"]))


@scene("audiences.md", "campaigns.start")
async def campaign(stage):
    fabric = await stage.open()
    await fabric.people.mark_active("ann", at=await fabric.now() - timedelta(days=10))
    await stage.act()
    assert (await stage["task"].result()).sent == 1


@scene("learning.md", "Goal(")
async def goal(stage):
    assert (await first_sent(await stage.run())).text == "It is here."


@scene("history.md", "fabric.record")
@scene("reports.md", "fabric.record")
async def value(stage):
    fabric = await stage.run(campaign="none")
    assert (await fabric.report("value")).total["value"] == 30


@scene("reports.md", 'report("funnel"')
async def funnel(stage):
    fabric = await stage.open()
    await fabric.ask("person:ann", Message(template="offer"))
    await stage.act()
    assert stage["report"].total["sent"] == 1
