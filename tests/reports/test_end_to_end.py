"""Reports of real sends, receipts, replies and records, through each door."""

import json

import pytest

from reach_fabric import App, Context, Message, Permanent, Question, TaskFailed
from reach_fabric.cli.place import Place
from reach_fabric.cli.report import show_report
from reach_fabric.protocols.reports import REPORTS
from tests.gateway.support import running_gateway

ODD = "=1+1 [red]<b>"
CONFIG = {
    "channels": {
        "chat": {
            "type": "console",
            "abilities": {"replies": True, "receipts": ["delivered", "read"], "cost": 0.25},
        },
        "sms": {"type": "console", "abilities": {"cost": 1}},
    },
    "people": {
        **{f"p{n}": {"addresses": {"chat": f"p{n}"}} for n in range(40)},
        "lost": {"addresses": {"sms": "l"}},
    },
    "templates": {
        "offer": {
            "text": "Tea",
            "action": {"id": ODD, "label": "Shop", "url": "https://example.com"},
            "experiment": {"usual": {}, "bold": {"text": "Tea!"}},
        }
    },
}


def shop():
    app = App("shop", config=CONFIG)

    @app.agent
    async def sales(ctx: Context, person: str) -> str:
        await ctx.spend(2)
        if person == "nobody":
            raise Permanent("no such customer")
        return (await ctx.ask(f"person:{person}", Message(template="offer"))).id

    @app.agent(subscribes="channel:chat")
    async def desk(ctx: Context, _: object) -> None:
        ctx.tell(ctx.sender, "Thanks")

    return app


async def trade(fabric):
    """Only the bold variant is ever opened. Returns its messages."""
    for n in range(40):
        await fabric.ask("sales", f"p{n}")
    offers = fabric.sent
    bold = [sent for sent in offers if sent.text.startswith("Tea!")]
    await fabric.advance(30)
    for sent, status in [
        *((s, "delivered") for s in offers),
        *((s, "read") for s in bold * 2),
        (bold[0], "clicked"),
    ]:
        await fabric.receipt(sent, status)
    for text in "How much?", "Two, please":
        await fabric.reply(bold[1], text)
    await fabric.record(bold[1].delivery.id, "purchase", value=120)
    await fabric.record(bold[1].delivery.id, "resolved")
    await fabric.people.unsubscribe(bold[2].person, "chat")
    await fabric.tell(f"person:{bold[3].person}", Question("More?", choices=["yes", "no"]))
    await fabric.settle()
    await fabric.reply(fabric.sent[-1], "yes")
    fabric.break_channel("sms", "refused")
    for address, payload in ("person:lost", "Hello"), ("sales", "nobody"):
        with pytest.raises(TaskFailed):
            await fabric.ask(address, payload)
    return bold


def cells(row, *names):
    return tuple(row[name] for name in names)


async def test_the_figures_are_those_of_what_happened():
    async with shop().test() as fabric:
        bold = await trade(fabric)
        opened = len(bold)

        [offer] = (await fabric.report("funnel", by="action", template="offer")).rows
        steps = "sent", "delivered", "opened", "clicked", "replied", "unsubscribed", "converted"
        assert cells(offer, "action", *steps) == (ODD, 40, 40, opened, 1, 1, 1, 1)
        assert (await fabric.report("funnel")).total["sent"] == len(fabric.sent) == 43

        failures = (await fabric.report("failures")).rows
        assert [cells(row, "cause", "messages", "given_up", "tasks") for row in failures] == [
            ("refused", 1, 1, 0),
            ("error", 0, 0, 1),
        ]
        assert 30 <= (await fabric.report("latency", template="offer")).total["delivery_p50"] < 60
        tasks = (await fabric.report("tasks")).rows
        assert [cells(row, "agent", "done", "failed") for row in tasks] == [("sales", 40, 1), ("desk", 2, 0)]

        talk = (await fabric.report("conversations")).total
        assert cells(talk, "sends", "turns", "replied", "resolved") == (41, 3, 2, 2)
        assert 30 <= talk["first_response_p90"] < 60
        money = (await fabric.report("value", agent="sales")).total
        assert cells(money, "send_cost", "spent", "value", "net") == (10, 82, 120, 28)

        variants = (await fabric.report("experiments")).rows
        assert [cells(row, "variant", "people", "rate", "verdict") for row in variants] == [
            ("usual", 40 - opened, 0, "baseline"),
            ("bold", opened, 1, "higher"),
        ]
        events = [row["event"] for row in (await fabric.report("person", person=bold[0].person)).rows]
        assert events == ["clicked", "opened", "delivered", "sent"]

        await fabric.people.erase(bold[0].person)
        assert (await fabric.report("person", person=bold[0].person)).rows == []
        assert (await fabric.report("funnel", by="action", template="offer")).rows == [offer]


async def test_http_and_the_command_give_the_same_reports(capsysbinary):
    async with running_gateway(shop()) as gate, gate.client() as http:
        await trade(gate.fabric)
        place = Place(gate.fabric.redis_url, None, "shop")

        async def printed(name, query, form=None):
            capsysbinary.readouterr()
            assert await show_report(place, name, query, form == "csv", form == "json") == 0
            return capsysbinary.readouterr().out

        assert [offer["name"] for offer in (await http.get("/v1/reports")).json()["reports"]] == list(REPORTS)
        for name, offer in REPORTS.items():
            query = dict.fromkeys(offer.needs, "p1")
            rows = (await http.get(f"/v1/reports/{name}", params=query)).json()["rows"]
            assert rows and rows == json.loads(await printed(name, query, "json"))["rows"]
            assert offer.title.encode() in await printed(name, query)

        download = await http.get("/v1/reports/funnel?by=action&format=csv")
        assert download.content == await printed("funnel", {"by": "action"}, "csv")
        assert f"\r\n'{ODD},40,40,".encode() in download.content
        assert f"{ODD}  sent       █████".encode() in await printed("funnel", {"by": "action"})
        assert b"up to 43" in await printed("funnel", {"by": "day"})

        analyst, sender = await gate.token("analyst", ["reports"]), await gate.token("sender")
        for token, path, status in [
            (analyst, "funnel", 200),
            (analyst, "funnel?person=p1", 403),
            (sender, "funnel", 403),
            (analyst, "funel", 404),
            (analyst, "funnel?since=soon", 400),
            (analyst, "funnel?chanel=chat", 422),
        ]:
            answer = await http.get(f"/v1/reports/{path}", headers={"authorization": f"Bearer {token}"})
            assert answer.status_code == status, path


async def test_unsent_and_merged_messages_count_under_their_template_and_a_mixed_digest_under_none():
    async with shop().test() as fabric:
        with pytest.raises(TaskFailed):
            await fabric.ask("person:lost", Message(template="offer", channels=["chat"]))
        await fabric.people.unsubscribe("p1", "chat")
        for person in "p1", *["p2"] * 6:
            await fabric.tell(f"person:{person}", Message(template="offer"))
        await fabric.advance(600)

        rows = (await fabric.report("funnel", by="template")).rows
        assert [cells(row, "template", "sent", "failed") for row in rows] == [("offer", 4, 1)]
        merged = await fabric.history.query(
            "SELECT template FROM history WHERE kind = 'task' AND status = 'merged'"
        )
        assert merged == [{"template": "offer"}] * 2

        for message in *[Message(template="offer")] * 4, Message("Plain"):
            await fabric.tell("person:p3", message)
        await fabric.advance(600)
        rows = (await fabric.report("funnel", by="template")).rows
        assert [cells(row, "template", "sent") for row in rows] == [("offer", 7), (None, 1)]
        [dropped] = (await fabric.report("person", person="p1")).rows
        assert cells(dropped, "event", "template") == ("dropped", "offer")


async def test_with_no_history_a_report_says_so():
    async with (
        running_gateway(App("bare", config={"history": {"enabled": False}})) as gate,
        gate.client() as http,
    ):
        answer = await http.get("/v1/reports/funnel")
    assert answer.status_code == 409 and "history.enabled" in answer.json()["error"]["message"]


async def test_a_report_goes_back_no_further_than_the_history_is_kept():
    async with shop().test(config={**CONFIG, "history": {"retention": "2 days"}}) as fabric:
        await fabric.ask("person:p1", "Hello")
        await fabric.advance(86400 * 2)
        await fabric.receipt(fabric.sent[0], "read")
        assert cells((await fabric.report()).total, "sent", "opened") == (1, 1)
        await fabric.advance(86400)
        assert cells((await fabric.report()).total, "sent", "opened") == (0, 0)
