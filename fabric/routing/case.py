"""Everything that a decision about one message rests on."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from msgspec import Struct

from reach_fabric.fabric.content.inspect import fingerprint
from reach_fabric.fabric.people.details import person_of
from reach_fabric.fabric.routing.canaries import Cohort, Cohorts
from reach_fabric.fabric.routing.ledger import Ledger
from reach_fabric.fabric.routing.route import Route
from reach_fabric.fabric.routing.tallies import Tallies
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.routes import Counts, View, said, view_of
from reach_fabric.fabric.store.settings import Settings
from reach_fabric.protocols.address import PERSON
from reach_fabric.protocols.content import Message, Question
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.envelope import Priority
from reach_fabric.protocols.health import Health
from reach_fabric.protocols.people import Person

_NO_READING = nullcontext()


def goal_name(message: Message) -> str | None:
    """Goals with no name are one and the same if their figures and their message's intent are."""
    goal = message.goal
    if goal is None or goal.name:
        return goal.name if goal else None
    terms = {"intent": message.intent, "open_rate": goal.open_rate, "cost": goal.cost}
    return " ".join(f"{term}={value}" for term, value in terms.items() if value is not None)


class Case(Struct, gc=False):
    delivery: Delivery
    """To their first address, which spares most sends a copy."""
    via: str | None
    """For a reply, the channel on which the person wrote."""
    route: Route
    person: Person
    cohort: Cohort
    settings: Settings
    view: View
    ledger: Ledger
    health: Mapping[str, Health]
    groups: Mapping[str, Counts] = {}
    """How each group responds, by tag, and everyone under ""."""
    is_repeat: bool = False

    @property
    def is_notice(self) -> bool:
        """Questions and replies are part of a conversation, which no rule for notices may stall."""
        return not self.via and not isinstance(self.delivery.message, Question)

    @property
    def is_paced(self) -> bool:
        """Whether caps and storms apply."""
        return self.is_notice and self.delivery.priority != "critical"


class Cases:
    """Reads cases from the store, under whatever policy is the latest."""

    def __init__(self) -> None:
        self._cohorts: Cohorts | None = None
        self._groups: Mapping[str, Counts] = {}
        self._groups_at = 0
        self.tallies = Tallies()

    async def open(
        self,
        session: Session,
        task_id: str | None,
        person_id: str,
        message: Message,
        priority: Priority,
        via: str | None,
        route: Route | None,
        fields: Mapping[str, Any],
    ) -> Case | None:
        """None if there is no such person. `fields` are further ones of the delivery."""
        goal = goal_name(message)
        with self.tallies.reading(goal) if goal else _NO_READING as reading:
            view = await self._view(session, task_id, person_id, priority, goal)
            if view.person is None:
                return None
            settings = session.settings
            person = person_of(person_id, view.person, settings)
            if self._cohorts is None or self._cohorts.policy is not settings.policy:
                self._cohorts = Cohorts(settings.policy)
            delivery = Delivery(
                message=message,
                person=person_id,
                address=next(iter(person.addresses.values()), None),
                language=person.language,
                priority=priority,
                **fields,
            )
            cohort, ledger = self._cohorts.of(person), Ledger.read(view.ledger)
            health = await session.health() if len(person.addresses) > 1 or not task_id else {}
            route = route or Route.read(view.route)
            case = Case(delivery, via, route, person, cohort, settings, view, ledger, health, self._groups)
            if cohort.rules.no_repeat and case.is_notice and not route.record:
                case.is_repeat = bool(await said(session.store, PERSON + person_id, [fingerprint(message)]))
            if reading:
                view.tally = reading.updated(view.tally)
            return case

    async def _view(
        self, session: Session, task_id: str | None, person_id: str, priority: Priority, goal: str | None
    ) -> View:
        settings = session.settings
        learns = len(settings.channels) > 1 and settings.policy.learning.enabled
        since = self._groups_at if learns or goal else None
        view = await view_of(session.store, task_id, PERSON + person_id, priority, since, goal)
        if view.groups is not None:
            self._groups, self._groups_at = dict(view.groups), view.now
        return view
