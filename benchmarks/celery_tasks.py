"""The same two agents for Celery, with late acks. Its docs advise a chord, not a task that waits."""

import os

from celery import Celery, Task, chord

from benchmarks.load import Payload, merge, parts

_URL = os.environ["BENCH_REDIS_URL"].replace("unix://", "redis+socket://")

app = Celery("bench", broker=_URL, backend=_URL)
app.conf.update(
    task_acks_late=True,
    # As its guide to optimizing advises for many short tasks.
    worker_prefetch_multiplier=128,
    worker_disable_rate_limits=True,
    broker_pool_limit=256,
)


@app.task(queue="echo")
def echo(payload: Payload) -> Payload:
    return payload


@app.task(queue="planner")
def merged(answers: list[Payload], whole: Payload) -> Payload:
    return merge(whole, answers)


@app.task(queue="planner", bind=True)
def planner(self: Task, whole: Payload) -> Payload:
    return self.replace(chord([echo.s(part) for part in parts(whole)], merged.s(whole)))
