"""Random histories of posts, claims, commits, crashes and lost replies, checked against the plain model."""

import itertools
import json
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from redis import ResponseError

from reach_fabric.actors.private_redis import PrivateRedis
from reach_fabric.fabric.store.records import Claim, Ended, Entry, Spec
from reach_fabric.fabric.store.script import WINDOW
from reach_fabric.fabric.store.settings import Settings
from reach_fabric.protocols.envelope import Envelope, Terms
from reach_fabric.protocols.errors import Cause
from reach_fabric.protocols.health import Heartbeat
from reach_fabric.protocols.limits import Limits
from reach_fabric.protocols.outcomes import Outcome
from tests.store.driver import Driver
from tests.store.model import ATTEMPTS, CHAINS, Model, Task

# Real time passes too, so the model's steps are far longer than a test, and no two times fall together.
HOUR, SPACING, YEAR = 3_600_000, 5_000, 365 * 86400
LIMITS = Limits(lease=YEAR, retention=YEAR, breaker_failures=10**6)
PERMANENT_KEYS = {
    "settings",
    "whole_settings",
    "meta",
    "addresses",
    "queues",
    "hosts",
    "leases",
    "state:first",
    "state:backup",
}

agents = st.sampled_from(list(CHAINS))
keys = st.sampled_from(["a", "b", "c"])
priorities = st.sampled_from(["critical", "normal", "normal", "bulk"])
hours = st.sampled_from([None, None, None, 1, 2])
picks = st.integers(0, 1000)


class Mailboxes(RuleBasedStateMachine):
    url = None
    seen = None

    def __init__(self):
        super().__init__()
        self.driver, self.model, self.numbers = Driver(self.url), Model(), itertools.count(1)
        self.claims, self.ends, self.history = [], Counter(), []
        entries = [Entry(name, Spec(ATTEMPTS, True, handoff=chain or None)) for name, chain in CHAINS.items()]
        self.driver.tick("client", ("deploy", Settings(limits=LIMITS).for_script(), entries, False))
        for agent in CHAINS:
            self.join(agent, 2)
        for key in "abab":
            self.post("first", key, "normal", None, None)

    def send(self, process, operation):
        (verdict,) = self.driver.tick(process, operation)
        self.history.append((process, operation, self.driver.last_batch, verdict))
        return verdict

    def absorb(self):
        """Apply the notices of the last tick, once the model has made the same move."""
        notices, self.driver.notices = self.driver.notices, []
        for process, notice in notices:
            if isinstance(notice, Claim):
                self.on_claim(process, notice)
            elif isinstance(notice, Ended) and process == "client":
                self.ends[notice.envelope.id] += 1
                reason = notice.envelope.causes[0].reason if notice.envelope.causes else "done"
                assert reason == self.model.tasks[notice.envelope.id].end
                self.seen[reason] += 1

    def on_claim(self, token, claim):
        envelope, task = claim.envelope, self.model.tasks[claim.envelope.id]
        assert (envelope.to, json.loads(envelope.body)) == (task.to, task.id)
        assert claim.state == self.model.state.get((task.to, task.key), "")
        self.claims.append((token, task, envelope.run))
        if task.end:
            # It was claimed, and then cancelled by a cascade later in the same tick.
            task.host, task.run, task.place = token, envelope.run, "held"
            self.model.mailboxes[task.to, task.key].insert(0, task)
            for other in self.model.mailboxes[task.to, task.key][1:2]:
                other.place = "behind"
        else:
            self.model.claim(task, token, envelope.run)
        self.seen[envelope.kind] += 1

    def span(self, hours):
        return hours and hours * HOUR - HOUR // 2 + next(self.numbers) * SPACING

    def new_task(self, to, key, priority, delay=None, lifetime=None, parent=None):
        delay, lifetime, now = self.span(delay), self.span(lifetime), self.model.now
        task = Task(
            f"t{next(self.numbers)}",
            to,
            key,
            priority,
            parent,
            delay and now + delay,
            lifetime and now + lifetime,
        )
        terms = Terms(delay=delay, lifetime=lifetime)
        return task, Envelope(
            "dispatch", task.id, to, json.dumps(task.id), key, priority=priority, terms=terms
        )

    def watch(self, task):
        self.driver.tick("client", ("watch", task.id))

    @rule(to=agents, key=keys, priority=priorities, delay=hours, lifetime=hours)
    def post(self, to, key, priority, delay, lifetime):
        task, envelope = self.new_task(to, key, priority, delay, lifetime)
        assert self.send("client", ("post", envelope, True)) == 0
        self.model.post(task)
        self.absorb()

    @rule(agent=agents, capacity=st.integers(1, 3))
    def join(self, agent, capacity):
        token = f"host{next(self.numbers)}"
        assert self.send(token, ("join", Heartbeat(agent, token, "", 0, capacity), capacity)) == 0
        self.model.hosts[token] = agent, capacity
        self.absorb()

    @precondition(lambda self: self.model.hosts)
    @rule(pick=picks, crashed=st.booleans())
    def evict(self, pick, crashed):
        token = list(self.model.hosts)[pick % len(self.model.hosts)]
        self.send("client", ("evict", token, crashed))
        self.model.evict(token)
        self.absorb()

    def some_claim(self, pick, stale):
        """Mostly one that is held; otherwise any that ever was."""
        held = [(task.host, task, task.run) for task in self.model.at("held")]
        choices = held if held and not stale else self.claims
        token, task, run = choices[pick % len(choices)]
        return token, task, run, (task.host, task.run) == (token, run)

    @precondition(lambda self: self.claims)
    @rule(
        pick=picks,
        stale=st.booleans(),
        kind=st.sampled_from(["done", "done", "retry", "give_up", "park"]),
        key=keys,
    )
    def commit(self, pick, stale, kind, key):
        token, task, run, is_held = self.some_claim(pick, stale and pick % 2)
        told, tell = self.new_task("backup", key, "normal")
        pause, awaited = self.span(1), [child.id for child in task.children if not child.end]
        outcome = Outcome(
            kind, Envelope("failure", causes=[Cause(task.id, task.to, "error", "no")]), pause=pause
        )
        if kind == "done":
            outcome = Outcome(kind, Envelope("result", body="1"), state=json.dumps(told.id), tells=[tell])
        elif kind == "park":
            outcome = Outcome(kind, awaited=awaited or ["nothing"])
        verdict = self.send(token, ("commit", task.id, run, outcome))

        if not (is_held and self.model.let_go(task)):
            assert verdict == "fenced"
            self.seen["fenced"] += 1
            return self.absorb()
        assert verdict == 0
        if kind == "done":
            self.model.state[task.to, task.key] = outcome.state
            self.model.post(told)
            self.model.finish(task, "done")
            self.watch(told)
        elif kind == "retry":
            self.model.fail_once(task, pause)
        elif kind == "give_up":
            self.model.give_up(task)
        elif awaited:
            task.place = "parked"
            self.seen["parked"] += 1
        return self.absorb()

    @precondition(lambda self: self.claims)
    @rule(pick=picks, stale=st.booleans(), to=agents, parks=st.booleans())
    def delegate(self, pick, stale, to, parks):
        token, parent, run, is_held = self.some_claim(pick, stale and pick % 2)
        # A key of its own, since a wait on a held key could be a deadlock.
        child, envelope = self.new_task(to, f"k{next(self.numbers)}", "normal", parent=parent)
        verdict = self.send(token, ("delegate", parent.id, run, envelope, True))
        if is_held and not parent.end:
            assert verdict == 0
            self.model.post(child)
            self.watch(child)
        else:
            assert verdict == {"refused": "fenced"}
        self.absorb()
        if parks and parent.place == "held":
            self.commit(self.model.at("held").index(parent), False, "park", "a")

    @precondition(lambda self: self.model.at("held"))
    @rule(pick=picks)
    def only_the_very_claim_can_commit(self, pick):
        held = self.model.at("held")
        task = held[pick % len(held)]
        outcome = Outcome("done", Envelope("result", body="0"), state='"forged"')
        others = [(token, task.run) for token in self.model.hosts if token != task.host]
        for token, run in [(task.host, task.run - 1), *others]:
            assert self.send(token, ("commit", task.id, run, outcome)) == "fenced"

    @precondition(lambda self: self.model.tasks)
    @rule(pick=picks)
    def cancel(self, pick):
        task = list(self.model.tasks.values())[pick % len(self.model.tasks)]
        assert self.send("client", ("cancel", task.id)) == (task.end is None)
        self.model.finish(task, "cancelled")
        self.absorb()

    @rule()
    def an_hour_passes(self):
        self.driver.tick("clock", ("advance", HOUR), ("sweep",))
        self.model.advance(HOUR)
        self.absorb()

    @rule(pick=picks)
    def a_batch_arrives_again(self, pick):
        process, operation, batch, verdict = self.history[-1 - pick % min(len(self.history), 8)]
        is_remembered = all(other[2] < batch + WINDOW for other in self.history if other[0] == process)
        assert self.driver.tick(process, operation, batch=batch) == ([verdict] if is_remembered else [])
        assert not [notice for _, notice in self.driver.notices if isinstance(notice, Claim | Ended)]

    @invariant()
    def no_task_waits_while_a_host_has_room(self):
        with_room = {
            address for token, (address, _) in self.model.hosts.items() if self.model.room(token) > 0
        }
        assert not [task for task in self.model.at("ready") if task.to in with_room]

    @invariant()
    def each_end_is_told_exactly_once(self):
        assert self.ends == Counter(task.id for task in self.model.tasks.values() if task.end)

    @invariant()
    def the_counts_agree(self):
        (overview,) = self.driver.tick("viewer", ("overview",))
        assert overview["open"] == sum(task.end is None for task in self.model.tasks.values())
        for queue in overview["queues"]:
            assert queue["ready"] == sum(task.to == queue["address"] for task in self.model.at("ready"))
            tasks = self.model.tasks.values()
            assert queue["open"] == sum(task.to == queue["address"] and not task.end for task in tasks)

    def teardown(self):
        """Once everything has ended and aged, no key of any task is left."""
        driver = self.driver
        for token in self.model.hosts:
            driver.tick("client", ("evict", token, False))
        for operation in ("cancel", "discard"):
            for task_id in self.model.tasks:
                driver.tick("client", (operation, task_id))
        driver.tick("clock", ("advance", 2000 * YEAR), ("sweep",), ("sweep",))
        left = driver.keys() - PERMANENT_KEYS - {"ailing", "tallies", "reach:{model}:format"}
        driver.close()
        assert not left


@pytest.fixture
def redis_url(tmp_path):
    server = PrivateRedis(tmp_path, durable=False)
    server.start()
    yield server.url
    server.stop()


def test_the_script_follows_the_model(redis_url):
    Mailboxes.url, Mailboxes.seen = redis_url, Counter()
    run_state_machine_as_test(
        seed(7)(Mailboxes),
        settings=settings(
            phases=[Phase.generate],
            max_examples=100,
            stateful_step_count=60,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
    assert set(Mailboxes.seen) >= {"done", "error", "cancelled", "expired", "handoff", "fenced", "parked"}


def test_a_batch_does_not_run_when_the_one_that_it_follows_did_not(redis_url):
    driver = Driver(redis_url)
    driver.tick("client", ("deploy", Settings().for_script(), [Entry("agent", Spec(1))], False))
    with pytest.raises(ResponseError, match="did not run"):
        driver.tick("client", ("post", Envelope("dispatch", "t", "agent", "1"), False), batch=3, follows=True)
    assert "task:t" not in driver.keys()  # noqa: SIM118
    driver.close()
