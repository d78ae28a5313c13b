import asyncio

import pytest

from reach_fabric import App, Message, Rejected, connect_sync
from reach_fabric.fabric.store import in_app
from tests.support import failure_of, make_app


@pytest.fixture
async def fabric(reach):
    people = {name: {"name": name.title()} for name in ("ann", "bo")}
    return await reach(make_app(people=people, channels={"inbox": {"type": "inbox", "keep": 5}}))


def texts(page):
    return [item.message.plain for item in page.messages]


async def fill(fabric, count):
    return [await fabric.ask("person:ann", str(number), priority="critical") for number in range(count)]


async def test_it_is_paged_newest_first_and_keeps_the_latest(fabric):
    await fill(fabric, 7)
    first = await fabric.inbox.page("ann", limit=3)
    await fabric.ask("person:bo", "not hers")
    second = await fabric.inbox.page("person:ann", limit=3, before=first.older)
    assert (texts(first), texts(second), second.older, second.unread) == (
        ["6", "5", "4"],
        ["3", "2"],
        None,
        5,
    )
    assert texts(await fabric.inbox.page("nobody")) == []


async def test_a_read_mark_is_a_receipt_and_only_the_owner_sets_it(fabric):
    await fill(fabric, 2)
    task = await fabric.submit("person:ann", Message(markdown="**Look**", title="News"), priority="critical")
    await task.result()
    assert (await fabric.delivery(task.id)).status == "delivered"
    assert await fabric.inbox.mark_read("bo", task.id) == 0
    assert [await fabric.inbox.mark_read("ann", [task.id, "other"]) for _ in range(2)] == [1, 0]
    assert (await fabric.delivery(task.id)).status == "read"

    (newest,) = (await fabric.inbox.page("ann", limit=1)).messages
    assert (newest.message.title, newest.message.text) == ("News", "Look")
    assert "<strong>Look</strong>" in newest.message.html and newest.read_at >= newest.sent_at
    assert texts(await fabric.inbox.page("ann", unread=True)) == ["1", "0"]
    assert await fabric.inbox.mark_all_read("ann") == 2
    assert (await fabric.inbox.page("ann")).unread == 0


async def test_a_repeated_send_shows_once(fabric, monkeypatch):
    put = in_app.put

    async def put_twice(*arguments):
        await put(*arguments)
        await fabric.inbox.mark_all_read("ann")
        await put(*arguments)

    monkeypatch.setattr(in_app, "put", put_twice)
    await fill(fabric, 1)
    page = await fabric.inbox.page("ann")
    assert (texts(page), page.unread) == (["0"], 0)


async def test_export_shows_it_and_erase_empties_it(fabric):
    await fabric.ask("person:ann", "a private matter")
    assert "a private matter" in str((await fabric.people.export("ann"))["inbox"])
    await fabric.people.erase("ann")
    assert (texts(await fabric.inbox.page("ann")), await fabric.deliveries("ann")) == ([], [])


async def test_bad_requests_are_refused(fabric):
    assert "person:ID" in str(await failure_of(fabric.ask("channel:inbox", "for whom?")))
    for options in ({"limit": 0}, {"limit": 101}, {"before": "x"}):
        with pytest.raises(Rejected):
            await fabric.inbox.page("ann", **options)


async def test_a_web_worker_with_no_event_loop_can_use_it(fabric):
    (record,) = await fill(fabric, 1)

    def view():
        with connect_sync(fabric.redis_url, app="test") as blocking:
            blocking.inbox.mark_read("ann", [item.id for item in blocking.inbox.page("ann").messages])
            return blocking.delivery(record.id).status, len(blocking.deliveries("ann")), blocking.alerts()

    assert await asyncio.to_thread(view) == ("read", 1, [])


async def test_a_read_mark_ends_a_task_that_waits_for_it(fabric):
    task = await fabric.submit("person:ann", Message("Please read", until="read"))
    await fabric.advance(600)
    assert (await task.status()).state != "done"
    await fabric.inbox.mark_all_read("ann")
    assert (await task.result(timeout=5)).status == "read"


async def test_what_a_digest_carried_is_read_with_it(reach):
    app = App("test", config={"channels": {"inbox": {"type": "inbox"}}, "people": {"ann": {"name": "Ann"}}})
    fabric = await reach(app)
    await asyncio.gather(*(fabric.submit("person:ann", f"note {number}") for number in range(8)))
    await fabric.advance(120)
    assert await fabric.inbox.mark_all_read("ann") == 4
    assert [report.status for report in await fabric.deliveries("ann")] == ["read"] * 8
