import json

import pytest

LINES = ['{"n": 1}', '{"n": 2}', "naïve, text", '{"n": 2}']
SEEN = [{"n": 1}, {"n": 2}, "naïve, text", {"n": 2}]


async def test_send_prints_the_id_and_does_not_wait(site):
    sent = await site.reach("send", "stuck", "1", "--key", "k", "--conversation", "c", "--delay", "60")
    status = await site.fabric.task(sent.stdout.strip()).status()
    assert (sent.exit_code, status.key, status.conversation, status.state) == (0, "k", "c", "scheduled")


@pytest.mark.parametrize(
    "saved",
    ["\n".join(LINES), "\ufeff" + "\r\n".join(LINES) + "\r\n", "\n \n" + "\r\r".join(LINES) + "\n\n"],
)
async def test_a_file_is_sent_in_order_however_it_was_saved(site, tmp_path, saved):
    (file := tmp_path / "tasks.jsonl").write_bytes(saved.encode())
    sent = await site.reach("send", "note", "--lines", file, "--key", "k")
    await site.fabric.settle()
    assert (sent.exit_code, len(set(sent.stdout.split())), site.seen) == (0, 4, SEEN)


async def test_with_an_idempotency_key_an_edited_file_sends_only_its_new_lines(site):
    words = "send", "note", "--lines", "-", "--key", "k", "--idempotency-key", "march", "--json"
    await site.reach(*words, stdin="\n".join(LINES))
    again = await site.reach(*words, stdin="\n".join(["new", *LINES]))
    await site.fabric.settle()
    assert site.seen == [*SEEN, "new"]
    assert [json.loads(line)["line"] for line in again.stdout.splitlines()] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("address", "saved", "says"),
    [
        ("note", b'{"n": 1}\n\n{"n": \n', "line 3: the payload is not valid JSON"),
        ("note", "one\ntwo".encode("utf-16"), "is not UTF-8"),
        ("nose", b"one\ntwo", "Did you mean 'note'?"),
    ],
)
async def test_a_bad_file_sends_nothing(site, tmp_path, address, saved, says):
    (file := tmp_path / "tasks.jsonl").write_bytes(saved)
    sent = await site.reach("send", address, "--lines", file)
    assert sent.exit_code == 2 and sent.stderr.count(says) == 1
    assert (await site.fabric.tasks()).tasks == []
