"""Who is in a canary or an arm of the experiment, and so which rules and channels a person gets."""

from collections.abc import Collection
from dataclasses import dataclass

from reach_fabric.protocols.people import Person
from reach_fabric.protocols.policy import Canary, Policy, Rules
from reach_fabric.protocols.section import config_fault
from reach_fabric.protocols.split import arm_of, place_of
from reach_fabric.protocols.wording import suggest


def is_in(name: str, canary: Canary, person: Person) -> bool:
    """A person's place depends on the canary's name alone, so a larger share keeps those of a smaller."""
    if any(tag in person.tags for tag in canary.tags):
        return True
    return place_of(name, person.id) * 100 < canary.share


@dataclass(frozen=True, slots=True)
class Cohort:
    """The people who are in the same canaries, and the same arm."""

    canaries: tuple[str, ...]
    rules: Rules
    withheld: dict[str, str]
    """The channels that only a canary of other people has, each with its name."""
    arm: str | None = None
    """As EXPERIMENT/ARM."""


class Cohorts:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._known: dict[tuple[tuple[str, ...], str | None], Cohort] = {}
        self._shares = policy.experiment.shares if policy.experiment else {}

    def of(self, person: Person) -> Cohort:
        canaries = self.policy.canaries
        names = tuple(n for n, canary in canaries.items() if is_in(n, canary, person)) if canaries else ()
        experiment = self.policy.experiment
        key = names, arm_of(f"routing:{experiment.name}", person.id, self._shares) if experiment else None
        if key not in self._known:
            self._known[key] = self._gather(*key)
        return self._known[key]

    def _gather(self, names: tuple[str, ...], arm: str | None) -> Cohort:
        policy, canaries, rules = self.policy, self.policy.canaries, self.policy.rules_for(names)
        given = {channel for name in names for channel in canaries[name].channels}
        withheld = {c: name for name, canary in canaries.items() for c in canary.channels if c not in given}
        if arm is None or policy.experiment is None:
            return Cohort(names, rules, withheld)
        rules = rules.model_copy(update={"weights": policy.weights_for(arm, rules.weights)})
        return Cohort(names, rules, withheld, f"{policy.experiment.name}/{arm}")


def check_policy(policy: Policy, channels: Collection[str], origin: str) -> None:
    """Raises `ConfigError` for a bad rule of a canary or an arm, or a channel that the app does not have."""
    named = [(["caps"], cap.channel) for cap in policy.caps]
    named += [(["learning", "may_use"], channel) for channel in policy.learning.may_use]
    for arm in policy.experiment.arms if policy.experiment else ():
        policy.weights_for(arm, policy.weights, origin)
    for name, canary in policy.canaries.items():
        named += [(["canaries", name, "channels"], channel) for channel in canary.channels]
        caps = policy.rules_for([name], origin).caps
        named += [(["canaries", name, "policy", "caps"], cap.channel) for cap in caps]
    policy.rules_for(list(policy.canaries), origin)
    for path, channel in named:
        if channel is not None and channel not in channels:
            rule = f"no channel is called {channel!r}. {suggest(channel, channels)}"
            raise config_fault(origin, ["policy", *path], rule)
