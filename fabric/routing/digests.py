"""Which of the mail on hold goes into one digest. Pure: the pages of that mail are given to it."""

from collections.abc import Collection, Iterable

import pydantic_core
from msgspec import Struct
from pydantic import ValidationError

from reach_fabric.fabric.content.digest import digest, digest_size
from reach_fabric.fabric.content.inspect import fingerprint
from reach_fabric.fabric.content.origin import for_person
from reach_fabric.fabric.content.prepare import shortfall
from reach_fabric.fabric.delivery.labels import labels_in
from reach_fabric.fabric.routing.case import Case
from reach_fabric.fabric.routing.choice import forbidden
from reach_fabric.fabric.routing.route import Note, Route
from reach_fabric.fabric.routing.words import blocked_word
from reach_fabric.fabric.store.routes import Follower
from reach_fabric.protocols.content import Message, Question, parse_message
from reach_fabric.protocols.delivery import DeliveryRecord, DeliveryStatus

PROGRESS = "progress"
_MOST_SHOWN, _MOST_MEMBERS = 500, 20_000
_NOTES = {
    "merged": Note("storm", "merged", "it went in a digest"),
    "sent": Note("storm", "sent", "it was all that the digest had to show"),
    "superseded": Note("storm", "superseded", "later progress went in its place"),
    "duplicate": Note("no_repeat", "dropped", "they were lately sent the same"),
    "dropped": Note("consent", "dropped", "they have unsubscribed"),
}


class Member(Struct, gc=False):
    id: str
    route: str
    message: Message | None
    """None unless the digest shows it."""
    sender: str | None
    status: DeliveryStatus = "merged"
    place: int = 0
    size: int = 0
    supersedes: bool = False
    labels: dict[str, str] = {}


def can_merge(message: Message) -> bool:
    """A receipt for a digest would say little about any one message in it."""
    return not isinstance(message, Question) and message.until == "sent"


def member_record(of_digest: DeliveryRecord, id: str, status: str, route: Route, now: int) -> DeliveryRecord:
    route.add(_NOTES[status], now)
    if status in ("duplicate", "dropped"):
        of_digest = DeliveryRecord(id=id, person=of_digest.person)
    else:
        of_digest = of_digest.model_copy(update={"digest": of_digest.id})
    return of_digest.model_copy(update={"id": id, "status": status, "decisions": route.decisions()})


class Gathering:
    """Members are always the first on hold with none left out, since order is kept."""

    def __init__(self, case: Case, channel: str, conversation: str | None) -> None:
        self._case, self._channel = case, channel
        self._abilities = case.settings.channels[channel].abilities
        self.members: list[Member] = []
        self._progress: dict[tuple[str | None, str | None], Member] = {}
        self._shown = self._size = 0
        own = case.delivery
        self._show(Member(own.id, "", own.message, own.sender), conversation)

    def _show(self, member: Member, conversation: str | None) -> None:
        self.members.append(member)
        self._shown, self._size = self._shown + 1, self._size + member.size
        if member.message and (member.message.intent or "").casefold() == PROGRESS:
            if earlier := self._progress.get((member.sender, conversation)):
                earlier.status, earlier.message, member.supersedes = "superseded", None, True
                self._shown, self._size = self._shown - 1, self._size - earlier.size
            self._progress[member.sender, conversation] = member

    def take(self, followers: Iterable[Follower]) -> bool:
        """Returns whether there is room for more."""
        return all(self._take(follower) for follower in followers)

    def _take(self, follower: Follower) -> bool:
        case = self._case
        if case.route.digest and follower.place > case.route.digest[1]:
            return False
        if follower.deadline and follower.deadline <= case.view.now:
            return True
        if not follower.body or follower.via or len(self.members) >= _MOST_MEMBERS:
            return False
        if self._shown >= _MOST_SHOWN or self._size + len(follower.body) > case.settings.limits.payload / 8:
            return False
        try:
            message = for_person(parse_message(pydantic_core.from_json(follower.body)), case.person.id)
        except ValidationError:
            return False
        route = Route.read(follower.route)
        if not can_merge(message) or (route.not_before and route.not_before[0] > case.view.now):
            return False
        if self._has_lost_consent(message):
            self.members.append(
                Member(follower.id, follower.route, None, follower.sender, "dropped", follower.place)
            )
        elif self._belongs(message, route):
            member = Member(follower.id, follower.route, message, follower.sender)
            member.place, member.size = follower.place, len(follower.body)
            self._show(member, follower.conversation)
        else:
            return False
        self.members[-1].labels = labels_in(message)
        return True

    def _has_lost_consent(self, message: Message) -> bool:
        person = self._case.person
        return all(person.is_unsubscribed(channel, message.intent) for channel in person.addresses)

    def _belongs(self, message: Message, route: Route) -> bool:
        case, channel, first = self._case, self._channel, self._case.delivery
        preferred, as_first = (
            case.person.preferred(m.intent, first.priority) for m in (message, first.message)
        )
        return not (
            message.test_only != first.message.test_only
            or (preferred and preferred != as_first and preferred[0] != channel)
            or forbidden(case, message, route.channels, channel)
            or blocked_word(case.settings.policy, message)
            or shortfall(first.model_copy(update={"message": message}), channel, self._abilities)
        )

    @property
    def shown(self) -> list[Message]:
        return [member.message for member in self.members if member.message]

    def drop_repeats(self, said: Collection[str]) -> None:
        seen = set(said)
        for member in self.members:
            if member.message:
                mark = fingerprint(member.message)
                if mark in seen and not member.supersedes and member is not self.members[0]:
                    member.status, member.message = "duplicate", None
                seen.add(mark)

    def close(self) -> Message:
        """Leave out what would not fit the channel whole, which the next digest takes."""
        language = self._case.delivery.language
        fitting = digest_size(self.shown, self._channel, language, self._abilities)
        places = [place for place, member in enumerate(self.members) if member.message]
        if fitting < len(places):
            del self.members[places[fitting] :]
        if fitting == 1:
            self.members[places[0]].status = "sent"
        return digest(self.shown, self._channel, language)
