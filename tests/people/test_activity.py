import csv
from datetime import UTC, datetime, timedelta

import pytest

from reach_fabric import Rejected
from reach_fabric.fabric.people.dates import read_instant
from tests.people.conftest import CHANNELS, app_with

DAY, AFTERNOON = datetime(2024, 3, 25, tzinfo=UTC), datetime(2024, 3, 25, 14, 30, tzinfo=UTC)
DAYS = (
    "2024-03-25|2024/3/25|20240325|25.03.2024|25.3.24|25. 3. 2024|25/03/2024|3/25/2024|25-Mar-24"
    "|25 March 2024|Mar 25, 2024|Monday, March 25th, 2024|2024年3月25日"
    "|45376|1711324800|1711324800000|2024-03-25 00:00:00"
)
AFTERNOONS = (
    "2024-03-25T14:30Z|2024-03-25 15:30:00+01|2024-03-25 14:30:00 UTC|3/25/2024 2:30\u202fPM"
    "|25.03.2024, 14:30|Mon, 25 Mar 2024 09:30:00 -0500|2024/03/25 14:30:00.000|2024-03-25 20:00:00 +0530"
)


def test_dates_as_they_are_saved():
    assert {text: read_instant(text) for text in DAYS.split("|")} == dict.fromkeys(DAYS.split("|"), DAY)
    assert {text for text in AFTERNOONS.split("|") if read_instant(text) != AFTERNOON} == set()
    assert read_instant("45376,5") == read_instant("3/25/2024 12:00 pm") == DAY + timedelta(hours=12)
    assert [read_instant("3/4/24", order).month for order in ("dmy", "mdy")] == [4, 3]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("03/04/2024", "the day or the month first"),
        ("24/03/25", "no year of four digits"),
        ("2024-02-30", "is no date"),
        ("2024", "is no date"),
        ("25 Mar", "is no date"),
        ("########", "is no date"),
        ("3/25/2024 14:30 EST", "is no date"),
        ("1899-12-30", "leave it empty"),
    ],
)
def test_what_is_unclear_is_not_guessed(text, cause):
    with pytest.raises(ValueError, match=cause):
        read_instant(text)


async def test_an_import_names_the_row_and_never_turns_activity_back(people, tmp_path):
    file = tmp_path / "people.csv"
    file.write_text("ID;Tags;Last Seen\nann;VIP, Staff;25/03/2024\nbo;;03/04/2024\ncy;;1/1/2999\n")
    with pytest.raises(Rejected, match=r"line 3: active_at: '03/04/2024' may(.|\n)*line 4: .* in the future"):
        await people.import_file(file)
    await people.import_file(file, date_order="dmy", skip_bad=True)
    ann, bo = await people.get("ann"), await people.get("bo")
    assert (ann.tags, ann.active_at, bo.active_at.month) == (("vip", "staff"), DAY, 4)

    await people.mark_active("ann", at=AFTERNOON)
    assert (await people.import_file(file, date_order="dmy", skip_bad=True)).unchanged == 2
    assert (await people.export("ann"))["person"]["active_at"] == "2024-03-25T14:30:00Z"
    assert (await people.update("ann", active_at=None)).active_at is None
    with pytest.raises(Rejected, match="Did you mean 'person:ann'"):
        await people.mark_active("bo", "anm")


async def test_reading_and_writing_count_as_activity_and_being_sent_to_does_not(reach):
    app = app_with({"ann": {}, "bo": {}, "cy": {}, "di": {}}, CHANNELS | {"inbox": {"type": "inbox"}})

    @app.agent(subscribes="channel:inbox")
    async def listener(ctx, text: str) -> None: ...

    fabric = await reach(app)
    for person in ("ann", "bo", "cy", "di"):
        await fabric.ask(f"person:{person}", "Hi")
    await fabric.inbox.mark_all_read("ann")
    await fabric.reply(fabric.sent[1], "Hello")
    await fabric.receipt(fabric.sent[2], "read")
    assert {person.id async for person in fabric.people.all() if person.active_at} == {"ann", "bo", "cy"}


async def test_lists_and_empty_dates_as_exports_write_them(people, tmp_path):
    cells = [
        "VIP; Big Spender",
        "['vip', 'big spender']",
        '["vip","big spender"]',
        '{vip,"big spender"}',
        '"vip","big spender"',
        "vip\u200b\nbig\u00a0spender,",
    ]
    rows = [(f"p{place}", cell, "Never", "[]") for place, cell in enumerate(cells)]
    rows += [("year", "2024.0", "NaT", "{}"), ("both", "[a], [b]", "0", "")]
    with (tmp_path / "people.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "tags", "last_active", "unsubscribed"), *rows])
    await people.import_file(tmp_path / "people.csv")
    found = {person.id: person async for person in people.all()}
    assert [found.pop(id).tags for id in ("year", "both")] == [("2024",), ("[a]", "[b]")]
    assert [(p.tags, p.active_at, p.unsubscribed) for p in found.values()] == [
        (("vip", "big spender"), None, ())
    ] * 6
