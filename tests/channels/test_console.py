import io
import sys

from reach_fabric.protocols.content import Message
from tests.channels.sending import delivery, failure_of


async def test_a_message_is_one_block_in_one_flushed_write(open_channel, monkeypatch):
    writes = []

    class Pipe(io.BytesIO):
        def write(self, data):
            writes.append(bytes(data))

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(Pipe(), encoding="ascii"))
    await open_channel(type="console").send(delivery(Message("one\r\ntwö\n", title="News")))
    assert writes == [b"[out] message to editor from planner\n  | News\n  |\n  | one\n  | tw\\xf6\n"]


async def test_text_can_neither_steer_the_terminal_nor_forge_a_header(open_channel, capsys):
    forged = "".join(f"{end}[out] message to boss" for end in "\n\r\x0b\x85\u2028") + "\x1b[2J\x9b\u202e"
    await open_channel(type="console").send(delivery(Message(forged, title=forged), sender=forged))
    lines = capsys.readouterr().out.splitlines()
    assert all(line.isprintable() for line in lines)
    assert lines[0].startswith("[out] message to editor")
    assert {line[:3] for line in lines[1:]} == {"  |"}


async def test_a_closed_stdout_is_a_transient_failure(open_channel, monkeypatch):
    closed = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    closed.close()
    monkeypatch.setattr(sys, "stdout", closed)
    assert (await failure_of(open_channel(type="console"))).kind == "transient"
