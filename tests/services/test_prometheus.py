"""The files in monitoring/, against promtool and a real Prometheus that scrapes a working app."""

import asyncio
import json
import math
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from benchmarks.load import free_port
from reach_fabric import Receipt
from reach_fabric.fabric.delivery.receipts import record_receipt
from tests.metrics import get, serving
from tests.servers import HOST
from tests.support import make_app, until

MONITORING = Path(__file__).parents[2] / "monitoring"
TOKEN = "0123456789abcdef"
VARIABLES = {"$app": "test", "$address": ".*", "$__rate_interval": "1m"}


def promtool(*arguments, given=None):
    done = subprocess.run(
        ["promtool", *arguments], cwd=MONITORING, input=given, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "command", ["check config prometheus.yaml", "check rules alerts.yaml", "test rules alerts.test.yaml"]
)
def test_promtool_accepts(command):
    promtool(*command.split())


def load(name):
    return yaml.safe_load((MONITORING / name).read_text())


def alerts():
    return {rule["alert"]: rule["expr"] for group in load("alerts.yaml")["groups"] for rule in group["rules"]}


def test_every_alert_has_a_unit_test():
    tests = load("alerts.test.yaml")["tests"]
    assert {case["alertname"] for test in tests for case in test["alert_rule_test"]} == alerts().keys()


def filled(query):
    return re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], query)


@contextmanager
def prometheus(folder, target_port):
    """With the shipped config, at another port and pace."""
    config, address = load("prometheus.yaml"), f"{HOST}:{free_port()}"
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(MONITORING / name) for name in config["rule_files"]]
    config["scrape_configs"][0] |= {
        "static_configs": [{"targets": [f"{HOST}:{target_port}"]}],
        "authorization": {"credentials": TOKEN},
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    with subprocess.Popen(["prometheus", f"--web.listen-address={address}"], cwd=folder) as process:
        try:
            yield f"http://{address}"
        finally:
            process.kill()


async def keep_busy(fabric):
    while True:
        await asyncio.gather(*(fabric.ask("model", None) for _ in range(5)))
        await fabric.ask("channel:chat", "hi")
        await record_receipt(fabric._session, "chat", Receipt(fabric.sent[-1].delivery.id, "read"))


async def test_every_panel_and_alert_reads_series_that_an_app_has(reach, monkeypatch, tmp_path):
    rates, channels = (
        {"calls": {"amount": 10**6}},
        {"chat": {"type": "console", "quota": 10**6, "abilities": {"receipts": "read"}}},
    )
    app = make_app(rates=rates, channels=channels, breaker_failures=1, breaker_pause=3600)

    @app.agent
    async def model(ctx, _: None) -> None:
        await ctx.limit("calls")
        await asyncio.sleep(0.03)

    @app.agent
    async def broken(ctx, _: None) -> None:
        raise ConnectionError

    fabric = await reach(app)
    await fabric.tell(broken, None)
    await fabric.settle()
    await fabric.pause(broken)
    fabric._session.spawn(keep_busy(fabric))
    monkeypatch.setenv("REACH_METRICS_TOKEN", TOKEN)
    async with serving(fabric._session, monkeypatch) as endpoint:
        page = await get(endpoint.url, headers={"Authorization": f"Bearer {TOKEN}"})
        promtool("check", "metrics", given=page.raise_for_status().text)
        with prometheus(tmp_path, endpoint.port) as url:
            await until(lambda: is_ready(url))
            await check_dashboard(url)
            await check_alerts(url)


async def is_ready(url):
    answer = await get(f"{url}/-/ready")
    return answer and answer.is_success


async def query(url, expression):
    """The series that have a number."""
    answer = (await get(f"{url}/api/v1/query", params={"query": filled(expression)})).json()
    assert answer["status"] == "success", (expression, answer)
    return [series for series in answer["data"]["result"] if not math.isnan(float(series["value"][1]))]


async def check_dashboard(url):
    dashboard = json.loads((MONITORING / "grafana-dashboard.json").read_text())
    panels = {panel["title"]: panel["targets"] for panel in dashboard["panels"]}
    await until(lambda: query(url, panels["Throughput"][0]["expr"] + " > 0"), 60)
    for title, targets in panels.items():
        for target in targets:
            found = await query(url, target["expr"])
            assert found, title
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= found[0]["metric"].keys(), title
    [median] = await query(url, panels["Latency"][0]["expr"])
    assert float(median["value"][1]) > 0.025
    for variable in dashboard["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        assert label in (await query(url, selector))[0]["metric"]


async def check_alerts(url):
    for name, expression in alerts().items():
        selectors = re.findall(r"\b(?:reach_\w+|up)(?:{[^}]*})?", expression)
        assert selectors, name
        for selector in selectors:
            assert await query(url, selector), (name, selector)
    [alert] = await until(lambda: query(url, 'ALERTS{alertname="ReachBreakerOpen"}'))
    assert alert["metric"]["address"] == "broken"
