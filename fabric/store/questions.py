"""The operations that put questions and take in what people send back."""

from typing import Literal

import msgspec
from msgspec import Struct

from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.identity import derived_id

Closing = Literal["answered", "cancelled", "expired", "withdrawn"]


class OnChannel(Struct):
    name: str
    sent: int | None = None
    """None while no send is known to have worked."""
    followed: bool = False
    """Other mail has gone to them on this channel since."""


class QuestionRecord(Struct):
    id: str
    task: str
    to: str
    code: str
    asked: int
    gist: str
    choices: list[str] = []
    has_schema: bool = False
    sender: str | None = None
    first: str | None = None
    """For a task that was handed to a person, the agent whose result it needs."""
    channels: list[OnChannel] = []
    talked: bool = False
    """The person has written to an agent since it was asked."""
    closed: Closing | None = None
    closed_at: int = 0

    def on(self, channel: str) -> OnChannel | None:
        return next((entry for entry in self.channels if entry.name == channel), None)


class Put(Struct, omit_defaults=True):
    channel: str
    gist: str
    choices: tuple[str, ...] = ()
    has_schema: bool = False
    link: str | None = None


class Clues(Struct, omit_defaults=True):
    digest: str
    channel: str
    person: str | None = None
    codes: tuple[str, ...] = ()
    quoted_codes: tuple[str, ...] = ()
    thread: str | None = None
    question: str | None = None


class Survey(Struct):
    """It holds only questions that were put to this person, or to the channel as a whole."""

    is_repeat: bool = False
    subscribed: bool = False
    codes: list[QuestionRecord] = []
    quoted_codes: list[QuestionRecord] = []
    pointed: QuestionRecord | None = None
    """The question of the thread or the button."""
    recent: list[QuestionRecord] = []
    """The person's that are open, or were closed in the last day."""
    has_more: bool = False


class Verdict(Struct, array_like=True):
    outcome: Closing | Literal["accepted"]
    trace: str = ""
    conversation: str = ""


def link_clue(token: str) -> str:
    """All that is stored of a link."""
    return f"link:{derived_id('link', token)}"


def thread_clue(channel: str, thread: str) -> str:
    return f"thread:{derived_id(channel, thread.strip().strip('<>'))}"


class Questions:
    def __init__(self, store: Store) -> None:
        self._store, self._call = store, store.call

    async def pose(
        self, claim: tuple[str, int], asker: str, put: Put, body: str
    ) -> tuple[str, str, bool] | None:
        return await self._call("pose", *claim, asker, put, body) or None

    def posed(self, asker: str, channel: str, threads: list[str]) -> None:
        self._store.link.send(("posed", asker, channel, [thread_clue(channel, one) for one in threads]))

    async def survey(self, clues: Clues) -> Survey:
        return msgspec.convert(await self._call("survey", clues), Survey)

    async def by_link(self, token: str) -> tuple[QuestionRecord, str] | None:
        """With the channel that carried the link."""
        found = await self._call("question_by_link", link_clue(token))
        return (msgspec.convert(found[0], QuestionRecord), found[1]) if found else None

    async def by_code(self, address: str, code: str) -> QuestionRecord | None:
        found = await self._call("question_by_code", address, code)
        return msgspec.convert(found, QuestionRecord) if found else None

    async def of_task(self, task_id: str) -> QuestionRecord | None:
        found = await self._call("question_of_task", task_id)
        return msgspec.convert(found, QuestionRecord) if found else None

    async def _fill_lists(self) -> None:
        while await self._call("fill_asking"):
            pass

    async def counts(self) -> tuple[int, int]:
        """Of all that are open, and of those among them that are about a handed task."""
        await self._fill_lists()
        return msgspec.convert(await self._call("count_questions"), tuple[int, int])

    async def handed(self, first: int, count: int) -> list[QuestionRecord]:
        await self._fill_lists()
        return msgspec.convert(await self._call("handed_questions", first, count), list[QuestionRecord])

    async def body(self, question_id: str) -> str | None:
        return await self._call("question_body", question_id) or None

    async def open(self, address: str | None, first: int, count: int) -> list[QuestionRecord]:
        if address is None:
            await self._fill_lists()
        return msgspec.convert(
            await self._call("open_questions", address or False, first, count), list[QuestionRecord]
        )

    async def answer(
        self,
        question_id: str,
        digest: str | None,
        note: str,
        channel: str | None,
        by_operator: bool,
        body: str,
    ) -> Verdict:
        return msgspec.convert(
            await self._call(
                "answer", question_id, digest or False, note, (channel or "", by_operator), body
            ),
            Verdict,
        )

    async def pass_on(self, digest: str, person: str, envelope: Envelope) -> None:
        await self._call("pass_on", digest, person, envelope)

    async def heard(self, digest: str, note: Envelope | None = None) -> None:
        await self._call("heard", digest, note or False)
