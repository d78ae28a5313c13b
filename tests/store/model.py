"""The mailbox's rules in plain Python. It checks the script's claims rather than predicting them."""

from collections import defaultdict
from dataclasses import dataclass, field

ATTEMPTS = 2
CHAINS = {"first": ["backup"], "backup": []}


@dataclass(eq=False)
class Task:
    id: str
    to: str
    key: str
    priority: str
    parent: "Task | None" = None
    due: int | None = None
    deadline: int | None = None
    place: str = "nowhere"
    """nowhere, behind, ready, held, resting or parked."""
    host: str | None = None
    run: int = 0
    failures: int = 0
    end: str | None = None
    children: list = field(default_factory=list)


class Model:
    def __init__(self):
        self.now = 0
        self.tasks = {}
        self.mailboxes = defaultdict(list)
        self.hosts = {}
        """token: (address, capacity)."""
        self.state = {}

    def at(self, place):
        return [task for task in self.tasks.values() if task.place == place]

    def room(self, token):
        return self.hosts[token][1] - sum(task.host == token for task in self.tasks.values())

    def post(self, task):
        self.tasks[task.id] = task
        if task.parent:
            task.parent.children.append(task)
        if task.due is None:
            self._enter(task)

    def _enter(self, task):
        mailbox = self.mailboxes[task.to, task.key] if task.key else []
        mailbox.append(task)
        task.place = "ready" if len(mailbox) == 1 else "behind"

    def _leave(self, task):
        mailbox, task.place = self.mailboxes[task.to, task.key], "nowhere"
        if task in mailbox:
            mailbox.remove(task)
            if mailbox and mailbox[0].place == "behind":
                mailbox[0].place = "ready"

    def claim(self, task, token, run):
        assert task.place == "ready" and task.end is None
        assert self.hosts[token][0] == task.to and self.room(token) > 0
        assert run > task.run
        task.place, task.host, task.run = "held", token, run

    def finish(self, task, end):
        if task.end:
            return
        task.end, task.due = end, None
        if not task.host:
            self._leave(task)
        if task.parent and task.parent.place == "parked" and task in task.parent.children:
            task.parent.place = "ready"
        self._cancel_children(task, "expired" if end == "expired" else "cancelled")

    def _cancel_children(self, task, end):
        children, task.children = task.children, []
        for child in children:
            self.finish(child, end)

    def let_go(self, task):
        """Returns whether the task is still open."""
        task.host, task.place = None, "ready"
        if task.end:
            self._leave(task)
        return not task.end

    def give_up(self, task):
        if not CHAINS[task.to]:
            return self.finish(task, "error")
        self._leave(task)
        self._cancel_children(task, "cancelled")
        task.to, task.failures = CHAINS[task.to][0], 0
        return self._enter(task)

    def fail_once(self, task, pause):
        task.failures += 1
        if task.failures >= ATTEMPTS:
            self.give_up(task)
        else:
            task.place, task.due = "resting", self.now + pause

    def evict(self, token):
        del self.hosts[token]
        for task in self.tasks.values():
            if task.host == token:
                self.let_go(task)

    def advance(self, span):
        self.now += span
        tasks = self.tasks.values()
        for task in sorted(
            (t for t in tasks if t.deadline and t.deadline <= self.now), key=lambda t: t.deadline
        ):
            self.finish(task, "expired")
        for task in sorted(
            (t for t in tasks if t.due is not None and t.due <= self.now), key=lambda t: t.due
        ):
            task.due = None
            if task.place == "resting":
                task.place = "ready"
            else:
                self._enter(task)
