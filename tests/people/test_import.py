import asyncio
import json

import pytest
from typer.testing import CliRunner

from reach_fabric import Person, Rejected
from reach_fabric.cli.main import cli

CLEAN = """id,name,email,phone,tags,unsubscribed
007,"Müller, Ann",ann@example.com,+4915123456789,"staff,vip",sms
bo,Bo,bo@example.com,,,
"""
EVERYONE = [
    Person(
        id="007",
        name="Müller, Ann",
        addresses={"mail": "ann@example.com", "sms": "+4915123456789"},
        aliases=("email:ann@example.com", "phone:+4915123456789"),
        tags=("staff", "vip"),
        unsubscribed=("sms/*",),
    ),
    Person(id="bo", name="Bo", addresses={"mail": "bo@example.com"}, aliases=("email:bo@example.com",)),
]
AS_SAVED = [
    "\ufeff" + CLEAN.replace("\n", "\r\n"),
    CLEAN.replace("\n", "\r"),
    "```csv\n" + CLEAN.replace(", Ann", ",\xa0Ann") + "```\n",
    "Customers, May\n\n" + CLEAN.replace("\nbo", "\n,,,,,\n\nbo") + "\n,,\n",
    CLEAN + CLEAN.splitlines()[0],
    "sep=;\nID;Full Name;E-Mail;Phone number;Tags;Unsubscribed;\n"
    "007 ; Müller, Ann;ann@EXAMPLE.com;0151 23456789;Staff, VIP;SMS;\nbo;Bo;bo@example.com;N/A;-;no;\n",
    "\tid\tname\temail\tphone\ttags\tunsubscribed\n"
    "0\t007\tMüller, Ann\tann@example.com\t4915123456789.0\tstaff|vip\tsms\n"
    "1\tbo\tBo\tbo@example.com\tnan\t\t\n",
    '{"id": "007", "name": "Müller, Ann", "addresses": {"email": "ann@example.com", "phone": 4915123456789},'
    ' "tags": ["staff", "vip"], "unsubscribed": ["sms"]}\n\n'
    '{"id": "bo", "Name": "Bo", "email": "bo@example.com", "phone": NaN, "tz": null, "unsubscribed": false}',
]


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (path := tmp_path / "people.csv").write_bytes(text.encode(encoding))
        return path

    return save


async def everyone(people):
    return sorted([person async for person in people.all()], key=lambda person: person.id)


async def test_a_file_as_it_is_really_saved_says_what_a_clean_one_does(people, saved):
    assert (await people.import_file(saved(CLEAN))).added == 2
    assert await everyone(people) == EVERYONE
    for text in AS_SAVED:
        report = await people.import_file(saved(text))
        assert (report.added, report.updated, report.unchanged, report.problems) == (0, 0, 2, []), text
    assert (await people.import_file(saved(CLEAN, "cp1252"), encoding="cp1252")).unchanged == 2


async def test_an_import_updates_what_it_has_and_undoes_nothing(people, saved):
    await people.add("bo", addresses={"phone": "+4930123456"}, language="sv", unsubscribed=["*/offers"])
    text = "Kundennr;Notiz;City;chat;aliases.crm;preferences.billing;language;unsubscribed\n"
    text += "bo;x;Lund;U7;42.0;chat,sms;;no\n"
    report = await people.import_file(saved(text), columns={"kundennr": "id", "Notiz": None})
    bo = await people.find("crm:42")
    assert (report.updated, bo.addresses, bo.language) == (1, {"sms": "+4930123456", "chat": "U7"}, "sv")
    assert report.ignored == ["City"]
    assert (bo.preferences, bo.unsubscribed) == ({"billing": ("chat", "sms")}, ("*/offers",))


async def test_bad_rows_are_named_by_line_and_stop_all_or_are_left_out_whole(people, saved):
    await people.add("ann", addresses={"email": "ann@example.com"})
    await people.add("gone")
    await people.erase("gone")
    rows = {
        'a,"two\nlines",a@example.com,': None,
        "b,,b@example.com,4.91512E+12": "addresses.phone: a spreadsheet has rounded",
        "c,,A@example.com,": "email:a@example.com is also on line 2",
        "a,,,": "the id 'a' is also on line 2",
        "d,,ann@example.com,+4930123456": "belongs to 'ann'",
        "gone,,,": "was erased",
        ",Nobody,,": "has no id",
        "e,Miller, Ed,e@example.com,+4930123457": "has 5 cells, and the header 4",
        "f,F,f@exam": "has 3 cells",
        "z,,z@example.com,": None,
    }
    path = saved("id,name,email,phone\n" + "\n".join(rows))
    with pytest.raises(Rejected, match=r"nobody was imported[\s\S]*line 4: addresses.phone"):
        await people.import_file(path)
    checked = await people.import_file(path, check_only=True)
    assert await people.count() == 1
    report = await people.import_file(path, skip_bad=True)
    assert report == checked
    assert [problem.line for problem in report.problems] == list(range(4, 12))
    for problem, cause in zip(report.problems, filter(None, rows.values()), strict=True):
        assert cause in problem.message
    assert [person.id for person in await everyone(people)] == ["a", "ann", "z"]
    assert await people.find("+4930123456") is None


async def test_a_file_that_cannot_be_read_names_the_cause(people, saved, tmp_path):
    for text, encoding, cause in [
        (CLEAN, "cp1252", "is not utf-8 text"),
        (CLEAN, "utf-16", "is not utf-8 text"),
        ("", "utf-8", "is empty"),
        ("ann,ann@example.com\n", "utf-8", "no header with a column `id`"),
        ("id,opt_out\na,yes\n", "utf-8", "no field or channel is called 'opt_out'"),
        ("id,timezon\n", "utf-8", "Did you mean 'timezone'"),
        ("id,Abgemeldet\na,\nb,ja\n", "utf-8", "'Abgemeldet' holds 'ja', so it may say who has opted out"),
        ("id,name\na,A\x1b[32m\n", "utf-8", "line 2: name: holds a control character"),
        ("id,phone,mobile\n", "utf-8", "'phone' and 'mobile' mean the same"),
        ('id,name\na,"Ann\nb,Bo\nc,Cy\n', "utf-8", "line 2: a quoted cell runs on"),
        ('[{"id": "a"}]', "utf-8", "is JSON, not JSON Lines"),
        (
            '{"id": "a"}\n{"id": "b", "id": "c"}\n{"id": ',
            "utf-8",
            r"line 2: 'id' is given twice\n  line 3: is not JSON",
        ),
        ('{"id": "a", "tags": ' + "[" * 100_000, "utf-8", "line 1: is nested too deeply"),
    ]:
        with pytest.raises(Rejected, match=cause):
            await people.import_file(saved(text, encoding))
    with pytest.raises(Rejected, match="No such file"):
        await people.import_file(tmp_path / "missing.csv")
    assert await people.count() == 0


async def test_the_command_imports_shows_unsubscribes_exports_and_erases(fabric, saved):
    def reach(*words, code=0):
        run = CliRunner().invoke(cli, ["people", *words, "--redis", fabric.redis_url])
        assert run.exit_code == code, run.output
        return run.stdout

    def use():
        assert "2 added" in reach("import", str(saved(CLEAN.replace("id,", "No,"))), "--column", "No=id")
        reach("unsubscribe", "bo", "--intent", "offers")
        assert json.loads(reach("show", "BO@example.com"))["person"]["unsubscribed"] == ["*/offers"]
        assert json.loads(reach("export", "007"))["person"]["name"] == "Müller, Ann"
        reach("erase", "bo", code=1)
        reach("erase", "bo", "--yes")
        reach("show", "bo", code=2)

    await asyncio.to_thread(use)
