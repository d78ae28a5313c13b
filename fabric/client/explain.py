"""A task's waits and a queue's state, in the words that every door uses."""

from reach_fabric.protocols.events import Status, Wait
from reach_fabric.protocols.health import QueueOverview

_WAITS = {
    "subtask": "its subtask {task_id} at {address}",
    "key": "its key, which task {task_id} holds",
    "slot": "a free slot at {address}",
    "actor": "an actor of {address}; none is running",
    "breaker": "{address}, which is down after repeated failures",
    "limit": "its turn under the limits of {address}",
    "pause": "{address}, which is paused",
    "timer": "a timer, until {until:%Y-%m-%d %H:%M:%S %Z}",
    "mail": "the next message of its key",
    "signal": "an answer or a receipt",
}


def describe_wait(wait: Wait) -> str:
    if wait.address.startswith("signal:caller"):
        return "its caller's answer"
    until = wait.until and wait.until.astimezone()
    return _WAITS[wait.kind].format(task_id=wait.task_id, address=wait.address, until=until)


def why_waiting(status: Status) -> list[str]:
    return [f"waits for {describe_wait(wait)}" for wait in status.waiting_for]


def name_of(address: str) -> str:
    scheme, _, rest = address.partition(":")
    if scheme != "signal":
        return address
    name = rest.partition(":")[0]
    return "wait for an answer" if name == "answer" else f'wait for "{name}"'


def state_of(queue: QueueOverview) -> str:
    if queue.paused or queue.tripped:
        return "paused" if queue.paused else "breaker open"
    if queue.quota_left == 0 or (queue.wait and (queue.throttled or not queue.up)):
        return "quota used" if queue.quota_left == 0 else "throttled"
    return "not running" if not queue.up else "up" if queue.hosts else "resting"
