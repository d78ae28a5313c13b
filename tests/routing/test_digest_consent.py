from reach_fabric import App, Message


async def test_a_digest_that_waits_for_its_channel_loses_what_they_unsubscribe_from_meanwhile():
    config = {
        "channels": {"chat": {"type": "console", "rate": "3/hour"}},
        "people": {"ann": {"addresses": {"chat": "ann"}}},
    }
    async with App("test", config=config).test() as fabric:
        for text in "a", "b", "c", "bill", "offer", "receipt":
            await fabric.tell("person:ann", Message(text, intent=text))
        await fabric.advance(120)
        assert len(fabric.sent) == 3
        await fabric.people.unsubscribe("ann", intent="offer")
        await fabric.advance(4 * 3600)
        assert [sent.text.split() for sent in fabric.sent[3:]] == [["bill", "---", "receipt"]]
