"""Who is in a canary, and so which rules and channels a person gets."""

from collections.abc import Collection
from dataclasses import dataclass

from reach_fabric.protocols.people import Person
from reach_fabric.protocols.policy import Canary, Policy, Rules
from reach_fabric.protocols.section import config_fault
from reach_fabric.protocols.split import place_of
from reach_fabric.protocols.wording import suggest


def is_in(name: str, canary: Canary, person: Person) -> bool:
    """A person's place depends on the canary's name alone, so a larger share keeps those of a smaller."""
    if any(tag in person.tags for tag in canary.tags):
        return True
    return place_of(name, person.id) * 100 < canary.share


@dataclass(frozen=True, slots=True)
class Cohort:
    """The people who are in the same canaries."""

    canaries: tuple[str, ...]
    rules: Rules
    withheld: dict[str, str]
    """The channels that only a canary of other people has, each with its name."""


class Cohorts:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._known: dict[tuple[str, ...], Cohort] = {}

    def of(self, person: Person) -> Cohort:
        canaries = self.policy.canaries
        names = tuple(n for n, canary in canaries.items() if is_in(n, canary, person)) if canaries else ()
        if names not in self._known:
            given = {channel for name in names for channel in canaries[name].channels}
            withheld = {
                c: name for name, canary in canaries.items() for c in canary.channels if c not in given
            }
            self._known[names] = Cohort(names, self.policy.rules_for(names), withheld)
        return self._known[names]


def check_policy(policy: Policy, channels: Collection[str], origin: str) -> None:
    """Raises `ConfigError` for a canary's bad rule, or a channel that the app does not have."""
    named = [(["caps"], cap.channel) for cap in policy.caps]
    for name, canary in policy.canaries.items():
        named += [(["canaries", name, "channels"], channel) for channel in canary.channels]
        caps = policy.rules_for([name], origin).caps
        named += [(["canaries", name, "policy", "caps"], cap.channel) for cap in caps]
    policy.rules_for(list(policy.canaries), origin)
    for path, channel in named:
        if channel is not None and channel not in channels:
            rule = f"no channel is called {channel!r}. {suggest(channel, channels)}"
            raise config_fault(origin, ["policy", *path], rule)
