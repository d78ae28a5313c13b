import asyncio
import threading

import pytest

from reach_fabric import App, Message, Question
from reach_fabric.protocols.markup import versions
from tests.support import until


@pytest.mark.parametrize(
    ("kind", "abilities", "policy"),
    [
        (Message, {}, {}),
        (Question, {}, {}),
        (Message, {"size": 500}, {}),
        (Message, {}, {"blocked_words": "forbidden"}),
    ],
    ids=["prepared", "asked", "fitted", "screened"],
)
async def test_critical_mail_passes_a_long_text_that_is_being_converted(kind, abilities, policy, monkeypatch):
    threads, may_end, render = [], threading.Event(), versions.render

    def slowly(markdown):
        threads.append(threading.current_thread())
        if threads[-1] is not threading.main_thread():
            may_end.wait(30)
        return render(markdown)

    monkeypatch.setattr(versions, "render", slowly)
    config = {
        "channels": {"chat": {"type": "console", "abilities": abilities}},
        "people": {name: {"addresses": {"chat": name}} for name in ("ann", "bo")},
        "policy": policy,
    }
    async with App("test", config=config).test() as fabric:
        try:
            await fabric.tell(
                "person:ann", kind(markdown=f"**{kind} {abilities} {len(policy)}**" + " word" * 2000)
            )
            await until(lambda: threads)
            await asyncio.wait_for(fabric.ask("person:bo", "Fire!", priority="critical"), 20)
        finally:
            may_end.set()
        await fabric.settle()
        assert [sent.person for sent in fabric.sent] == ["bo", "ann"]
        assert threading.main_thread() not in threads
