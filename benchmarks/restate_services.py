"""The same two agents for Restate, each served by a process of its own."""

import restate

from benchmarks.load import Payload, merge, parts

echo_service, planner_service = restate.Service("echo"), restate.Service("planner")


@echo_service.handler("run")
async def echo(ctx: restate.Context, payload: dict) -> dict:
    return payload


@planner_service.handler("run")
async def planner(ctx: restate.Context, whole: dict) -> dict:
    calls = [ctx.service_call(echo, arg=part) for part in parts(whole)]
    answers: list[Payload] = [await call for call in calls]
    return merge(whole, answers)


echo_app, planner_app = restate.app([echo_service]), restate.app([planner_service])
