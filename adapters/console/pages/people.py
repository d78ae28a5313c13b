"""One person: who they are, what they were sent and what they are asked."""

from contextlib import suppress

from fastapi import Response

from reach_fabric.adapters.console.visit import PAGE_SIZE, Visit
from reach_fabric.fabric.people.client import People
from reach_fabric.fabric.replies.answering import Answering
from reach_fabric.protocols.address import PERSON
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.people import Person


async def _find(people: People, typed: str) -> Person | None:
    """By their id, an alias, or a bare mail address or phone number."""
    ways = [(people.get, typed), (people.get, typed.removeprefix(PERSON))]
    for look, name in [*ways, *((people.find, kind + typed) for kind in ("", "email:", "phone:"))]:
        with suppress(Rejected):
            if person := await look(name):
                return person
    return None


async def show(visit: Visit) -> Response:
    people, typed = visit.fabric.people, visit.given("find")
    person = await _find(people, typed) if typed else None
    if person is None:
        some = []
        async for listed in people.all():
            some.append(listed)
            if len(some) == PAGE_SIZE:
                break
        return await visit.show("people", 404 if typed else 200, people=some, count=await people.count())
    answering = Answering(visit.session)
    return await visit.show(
        "person",
        person=person,
        forms=await answering.forms(await answering.questions.open(PERSON + person.id, 0, PAGE_SIZE)),
        messages=await visit.fabric.deliveries(PERSON + person.id, PAGE_SIZE),
        changes=(await people.history(person.id))[::-1][:PAGE_SIZE],
    )
