"""Each channel, from a caller's ask to its provider's answer, against the stand-ins of the tests.

A stand-in knows one recipient, so sends go one at a time. Providers' own rates are lifted.
"""

import pkgutil
from contextlib import AsyncExitStack

import psutil

from benchmarks.documents import prose
from benchmarks.load import Payload, drive, scratch
from benchmarks.results import Effort, guarded, note
from reach_fabric import App, Fabric
from reach_fabric.testing.contract import StandIn

STAND_INS = {
    "aliyun_sms": "aliyun_sms_stand_in:AliyunSmsStandIn",
    "apns": "test_apns:ApnsStandIn",
    "apprise": "test_apprise:JsonStandIn",
    "dingtalk_notice": "dingtalk_stand_in:Notice",
    "dingtalk_robot": "dingtalk_stand_in:Robot",
    "discord": "test_discord:Bot",
    "fcm": "test_fcm:FcmStandIn",
    "feishu_app": "feishu_stand_in:Application",
    "feishu_bot": "feishu_stand_in:Bot",
    "jpush": "jpush_stand_in:JPushStandIn",
    "slack": "test_slack:Slack",
    "smtp": "test_smtp_contract:SmtpStandIn",
    "telegram": "test_telegram:Telegram",
    "twilio": "twilio_stand_in:TwilioStandIn",
    "webhook": "test_webhook_contract:Receiver",
    "wecom_app": "wecom_stand_in:Application",
    "wecom_robot": "wecom_stand_in:Robot",
}
UNLIMITED = {"rate": "1000000/s", "bucket": "1000000/s", "per_recipient": []}


async def _measure(fabric: Fabric, name: str, provider: StandIn, seconds: float) -> None:
    text, sends = prose(200), 0

    async def send(_: int, payload: Payload) -> Payload | None:
        nonlocal sends
        sends += 1
        to = f"person:{name}" if provider.address else f"channel:{name}"
        record = await fabric.ask(to, provider.message(f"{payload['id']} {text}"))
        return payload if record.status == "sent" else None

    [host] = next(q for q in (await fabric.overview()).queues if q.address == f"channel:{name}").hosts
    await drive(send, 1, 0, warm_up=0)
    actor = psutil.Process(host.pid)
    used = sum(actor.cpu_times()[:2])
    figures = await drive(send, 1, seconds, warm_up=0)
    cpu_us = (sum(actor.cpu_times()[:2]) - used) * 1e6 / (sends - 1)
    if len(provider.accepted) != sends:
        raise AssertionError(f"the provider accepted {len(provider.accepted)} of {sends} sends")
    note("Channels", f"`{name}`", {"ms a send": figures.median_ms, "The actor's µs of CPU for each": cpu_us})


async def measure(effort: Effort) -> None:
    async with AsyncExitStack() as stack:
        providers, channels, people = {}, {}, {}
        for name in (name for name in STAND_INS if effort.rows in name):
            stand_in = pkgutil.resolve_name(f"tests.providers.{STAND_INS[name]}")
            provider = providers[name] = await stack.enter_async_context(stand_in().running())
            channels[name] = {"type": name, **provider.settings(), **UNLIMITED}
            if provider.address:
                people[name] = {"addresses": {name: provider.address}}
        config = {"channels": channels, "people": people, "policy": {"storms": False, "quiet_hours": False}}
        app, folder = App("bench", config=config), stack.enter_context(scratch())
        fabric = await stack.enter_async_context(app.run(None, "local", folder))
        for name, provider in providers.items():
            async with guarded(name, 15 + effort.seconds):
                await _measure(fabric, name, provider, effort.brief)
