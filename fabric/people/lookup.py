"""Reading the directory, which is all that a handler may do with it: `ctx.people`."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from reach_fabric.fabric.people.details import person_of
from reach_fabric.fabric.people.export import history_of
from reach_fabric.fabric.people.reading import Reader
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.people import Directory, Record
from reach_fabric.fabric.store.refusals import error_for
from reach_fabric.protocols.address import PERSON
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.people import Change, Person, check_person_id
from reach_fabric.protocols.wording import clip


@contextmanager
def rejecting(subject: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise Rejected(f"{clip(subject, 100)}: {error}" if subject else str(error)) from None


def checked_id(person_id: object) -> str:
    if not isinstance(person_id, str):
        raise Rejected(f"a person's id is text, not {type(person_id).__name__}")
    try:
        return check_person_id(person_id)
    except ValueError as error:
        raise Rejected(str(error)) from None


class Lookup:
    def __init__(self, session: Session) -> None:
        self._session, self._directory = session, Directory(session.store)

    @property
    def _reader(self) -> Reader:
        return Reader(self._session.settings)

    def _person(self, person_id: str, record: Record) -> Person:
        return person_of(person_id, record, self._session.settings)

    def _alias(self, typed: str) -> str:
        if not isinstance(typed, str):
            raise Rejected(f"an alias is text, not {type(typed).__name__}")
        with rejecting(repr(typed)):
            return self._reader.alias(typed)

    async def _unknown(self, person_id: str) -> BaseException:
        return await error_for({"refused": "unknown", "detail": PERSON + person_id}, self._session.store.link)

    async def get(self, person_id: str) -> Person | None:
        record = await self._directory.read(checked_id(person_id))
        return self._person(person_id, record) if record else None

    async def _require(self, person_id: str) -> Person:
        if person := await self.get(person_id):
            return person
        raise await self._unknown(person_id)

    async def find(self, alias: str) -> Person | None:
        """By `KIND:value` or `CHANNEL:value`, however it is spelled."""
        found = await self._directory.find(self._alias(alias))
        return self._person(*found) if found else None

    async def all(self) -> AsyncIterator[Person]:
        """Everyone, in no order."""
        seen = set[str]()
        async for person_id, record in self._directory.everyone():
            if person_id not in seen:
                seen.add(person_id)
                yield self._person(person_id, record)

    async def count(self) -> int:
        return await self._directory.count()

    async def history(self, person_id: str) -> list[Change]:
        """Their latest changes, oldest first."""
        history = await history_of(self._directory, checked_id(person_id))
        if not history:
            raise await self._unknown(person_id)
        return history
