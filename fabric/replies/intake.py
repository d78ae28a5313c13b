"""Where all that people send comes in, once its channel has vouched for it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from reach_fabric.fabric.client.sender import make_request
from reach_fabric.fabric.people.client import People
from reach_fabric.fabric.people.editor import addition
from reach_fabric.fabric.people.reading import Reader
from reach_fabric.fabric.replies import notes
from reach_fabric.fabric.replies.answering import Answering, Closed, Given, Results, choice_in, choices_of
from reach_fabric.fabric.replies.links import without_links
from reach_fabric.fabric.replies.matching import Named, Unnamed, match
from reach_fabric.fabric.replies.reading import Typed, read
from reach_fabric.fabric.replies.shapes import Unfitting
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.people import Directory
from reach_fabric.fabric.store.questions import Clues, QuestionRecord, Survey, thread_clue
from reach_fabric.fabric.store.sends import News, note_thread, note_turn, provider_id_of, store_receipt
from reach_fabric.fabric.target import target_named
from reach_fabric.protocols.address import CHANNEL, PERSON, inbound_topic, reply_address
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.identity import derived_id, random_id
from reach_fabric.protocols.inbound import Inbound, Press
from reach_fabric.protocols.people import Person
from reach_fabric.protocols.wording import clip

Taken = Literal[
    "answered", "asked again", "late", "passed on", "unsubscribed", "resubscribed", "repeat", "ignored"
]

LONGEST_TEXT = 1_000_000
GUEST = "guest"
"""The tag of those who were unknown when they first wrote."""


class Intake:
    def __init__(self, session: Session, results: Results | None = None) -> None:
        self._session, self._answering, self._people = session, Answering(session, results), People(session)

    async def take(self, channel: str, item: Inbound | Press) -> Taken:
        """Safe to repeat: an id that the channel has given before does nothing."""
        person = await self._sender(channel, item)
        clues = Clues(derived_id(channel, item.id), channel, PERSON + person.id if person else None)
        if isinstance(item, Press):
            clues.question, _, place = clip(item.data, 100).partition(":")
            return await (await self._turn(item, person, clues)).press(place)
        if len(item.text) > LONGEST_TEXT:
            raise Rejected(f"a message from a person has at most {LONGEST_TEXT:,} characters")
        text = without_links(clip(item.text, LONGEST_TEXT))
        is_mail = self._session.settings.address_kinds.get(channel) == "email"
        typed = read(text, is_mail=is_mail)
        clues.codes, clues.quoted_codes = typed.codes, typed.quoted_codes
        clues.thread = thread_clue(channel, item.thread) if item.thread else None
        turn = await self._turn(item, person, clues)
        if not turn.survey.is_repeat:
            turn.reply_to = provider_id_of(item.reply_to)
            turn.note_thread()
        taken = await turn.write(typed, (typed.words or text) if is_mail else text)
        if item.thread:
            by = PERSON + (person.id if person else "")
            await store_receipt(
                self._session.store, channel, News("replied", None, provider_id_of(item.thread), by=by)
            )
        if person and taken not in ("repeat", "unsubscribed", "resubscribed"):
            thread = provider_id_of(item.thread or None)
            await note_turn(self._session.store, person.id, channel, thread, answers=taken == "answered")
        return taken

    async def _sender(self, channel: str, item: Inbound | Press) -> Person | None:
        if item.person:
            return await self._people.get(item.person)
        return await find_by_address(self._session, channel, item.address)

    async def _turn(self, item: Inbound | Press, person: Person | None, clues: Clues) -> "_Turn":
        survey = await self._answering.questions.survey(clues)
        return _Turn(self._session, self._answering, self._people, item.address, person, clues, survey)


def _alias(session: Session, channel: str, address: str) -> str | None:
    """None for what nobody can have as an address on this channel."""
    try:
        return Reader(session.settings).alias(f"{channel}:{address}")
    except ValueError:
        return None


async def find_by_address(session: Session, channel: str, address: str) -> Person | None:
    alias = _alias(session, channel, address)
    return await People(session).find(alias) if alias else None


@dataclass
class _Turn:
    """One thing that someone sent, with all that the store knows about it."""

    session: Session
    answering: Answering
    people: People
    address: str
    person: Person | None
    clues: Clues
    survey: Survey
    reply_to: str | None = None

    def note_thread(self) -> None:
        """Before anything can answer them."""
        if self.person and self.reply_to:
            note_thread(self.session.store, PERSON + self.person.id, self.clues.channel, self.reply_to)

    @property
    def _name(self) -> str:
        return f"{self.person.id} {self.person.name or ''}" if self.person else ""

    async def press(self, place: str) -> Taken:
        question = self.survey.pointed
        if self.survey.is_repeat:
            return "repeat"
        choices = {str(n): choice for n, choice in enumerate(choices_of(question))} if question else {}
        if question is None or place not in choices:
            return await self._done("ignored")
        return await self._accept(question, Given(choices[place]))

    async def write(self, typed: Typed, whole: str) -> Taken:
        if self.survey.is_repeat:
            return "repeat"
        found = match(typed, self.survey, self.clues.channel, self.clues.thread is not None)
        # "Stop" is an answer only to a question that it names, and that offers it.
        is_choice = (
            isinstance(found, Named) and not found.question.closed and choice_in(found.words, found.question)
        )
        taken = None if is_choice else await self._change_consent(typed)
        if taken is None:
            taken = await (
                self._to_named(found) if isinstance(found, Named) else self._to_unnamed(found, typed)
            )
        if taken is None and self.survey.subscribed:
            taken = await self._pass_on(whole)
        return taken or await self._done("ignored", notes.NO_SUCH_CODE if typed.has_marked_code else None)

    async def _change_consent(self, typed: Typed) -> Taken | None:
        channel = self.clues.channel
        if typed.is_stop:
            # Whoever may later write to an agent here, and be answered, must be able to say no first.
            if person := self.person or (await self._enrol() if self.survey.subscribed else None):
                await self.people.unsubscribe(person.id, channel, reason="they wrote STOP")
            return await self._done("unsubscribed" if person else "ignored")
        if typed.is_start and self.person and f"{channel}/*" in self.person.unsubscribed:
            await self.people.resubscribe(self.person.id, channel, reason="they wrote START")
            return await self._done("resubscribed")
        return None

    async def _to_named(self, found: Named) -> Taken | None:
        question = found.question
        goes_on_talking = self.survey.subscribed and not self.survey.codes
        if question.closed and goes_on_talking and not choice_in(found.words, question, self._name):
            return None
        return await self._answer(question, found.words)

    async def _to_unnamed(self, found: Unnamed, typed: Typed) -> Taken | None:
        candidates, words = found.candidates, typed.words
        is_choice = any(choice_in(words, question, self._name) for question in candidates)
        # Where an agent listens, only what has the form of an answer is taken for one.
        if not candidates or (self.survey.subscribed and not (is_choice or await self._fits(found, words))):
            return None
        question = candidates[0]
        if found.is_sure and (is_choice or not question.first):
            return await self._answer(question, words)
        if len(candidates) == 1 and question.closed:
            return await self._done("late", notes.late(question, question.closed))
        return await self._done("asked again", notes.which(candidates))

    async def _fits(self, found: Unnamed, words: str) -> bool:
        if self.survey.codes:
            return True
        question = found.candidates[0]
        if found.is_sure and not question.first:
            with suppress(Closed, Unfitting):
                await self._read(question, words)
                return True
        return False

    async def _read(self, question: QuestionRecord, words: str) -> Given:
        form = await self.answering.form(question)
        return await form.fitted(form.read, words, self._name)

    async def _answer(self, question: QuestionRecord, words: str) -> Taken:
        try:
            given = await self._read(question, words)
        except (Closed, Unfitting) as trouble:
            return await self._explain(question, trouble)
        return await self._accept(question, given)

    async def _accept(self, question: QuestionRecord, given: Given) -> Taken:
        by = self.person.id if self.person else None
        try:
            await self.answering.accept(question, given, by, self.clues.channel, self.clues.digest)
        except (Closed, Unfitting) as trouble:
            return await self._explain(question, trouble)
        return "answered"

    async def _explain(self, question: QuestionRecord, trouble: Closed | Unfitting) -> Taken:
        if isinstance(trouble, Closed):
            return await self._done("late", notes.late(question, trouble.how))
        return await self._done("asked again", notes.ask_again(question, str(trouble)))

    async def _pass_on(self, text: str) -> Taken | None:
        person, channel = self.person or await self._enrol(), self.clues.channel
        if person is None:
            return None
        envelope = self._envelope(inbound_topic(CHANNEL + channel), text)
        envelope.key, envelope.sender = person.id, reply_address(person.id, channel)
        await self.answering.questions.pass_on(self.clues.digest, person.id, envelope)
        return "passed on"

    async def _enrol(self) -> Person | None:
        """Unlike `people.add`, it gets in when Redis is full. Of two first messages, one makes them."""
        channel, directory, guest = (
            self.clues.channel,
            Directory(self.session.store),
            f"{GUEST}-{random_id()[:16]}",
        )
        if not _alias(self.session, channel, self.address):
            return None
        patch = Reader(self.session.settings).fields({"addresses": {channel: self.address}, "tags": [GUEST]})
        write = addition(guest, (await directory.records([guest]))[guest], patch)
        await directory.write([write], "they wrote", needs_room=False)
        self.person = await find_by_address(self.session, channel, self.address)
        self.note_thread()
        return self.person

    async def _done(self, taken: Taken, note: str | None = None) -> Taken:
        envelope, channel = None, self.clues.channel
        if note and self.person and not self.person.is_unsubscribed(channel, None):
            envelope = self._envelope(reply_address(self.person.id, channel), Message(note))
        await self.answering.questions.heard(self.clues.digest, envelope)
        return taken

    def _envelope(self, address: str, payload: object) -> Envelope:
        envelope = make_request(target_named(address), payload, {}, self.session.limits).envelope
        envelope.id = random_id()
        self.session.tracing.mark_send(envelope)
        return envelope
