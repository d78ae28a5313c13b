import asyncio
import re
from pathlib import Path

import pytest
from fastapi.routing import iter_route_contexts
from starlette.routing import Mount
from typer.testing import CliRunner

from reach_fabric import App, ConfigError
from reach_fabric.adapters.gateway import callers, server
from reach_fabric.adapters.gateway.tokens import SIGN_IN_SECONDS
from reach_fabric.cli.tokens import tokens
from reach_fabric.fabric.store.server import ask_once
from tests.gateway import shop
from tests.gateway.support import refusal, running_gateway

pytestmark = pytest.mark.asyncio(loop_scope="module")

OPEN_TO_ALL = re.compile(
    r"/healthz|/readyz|.*/\.well-known/agent(-card)?\.json|/console/sign-in|/console/static/.*"
)
METHODS = "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"


def paths_of(routes, prefix=""):
    for route in iter_route_contexts(routes):
        if isinstance(route.original_route, Mount):
            yield from (f"{prefix}{route.path}{rest}" for rest in ("", "/", "/more"))
            yield from paths_of(route.original_route.routes, prefix + route.path)
        else:
            yield prefix + route.path


async def test_every_route_of_every_door_refuses_a_request_with_no_token(monkeypatch):
    built, build_api = [], server.build_api
    monkeypatch.setattr(server, "build_api", lambda *parts: built.append(build_api(*parts)) or built[-1])
    async with running_gateway(shop.app) as gate, gate.client("") as http:
        paths = {re.sub(r"\{[^}]*\}", "echo", path) for path in paths_of(built[0].routes)}
        assert paths >= {
            "/v1/tasks/echo/events",
            "/openapi.json",
            "/mcp",
            "/console",
            "/v1/reports",
            "/v1/campaigns",
        }
        assert any(path.startswith("/a2a/echo") for path in paths)
        near_misses = {
            f"{path}{rest}" for path in paths if OPEN_TO_ALL.fullmatch(path) for rest in ("x", "%0A")
        }
        for path in sorted(paths | near_misses | {"/unknown"}):
            for method in METHODS:
                status = (await http.request(method, path)).status_code
                is_open = OPEN_TO_ALL.fullmatch(path) and method in ("GET", "HEAD")
                assert status == 401 or (is_open and status < 500), (method, path, status)
        assert [(await http.get(path)).json() for path in ("/healthz", "/readyz")] == [{"ok": True}] * 2


@pytest.mark.parametrize(
    "header", ["Bearer", "Bearer rf_wrong", "Basic {token}", "Bearer {token}x", b"Bearer \xff"]
)
async def test_only_the_very_token_gets_in(gate, header):
    async with gate.client("") as http:
        given = header if isinstance(header, bytes) else header.format(token=gate.operator)
        answer = await http.get("/v1/session", headers={"authorization": given})
        assert (*refusal(answer), answer.headers["www-authenticate"]) == (401, "unauthorized", "Bearer")
        assert (
            await http.get("/v1/session", headers={"authorization": f"bearer {gate.operator}"})
        ).is_success


async def test_the_first_token_is_in_a_private_file_and_redis_holds_no_secret(gate):
    assert Path(gate.fabric._session.settings.data_dir, "token").stat().st_mode & 0o777 == 0o600
    async with gate.client("") as browser:
        await browser.post("/v1/session", json={"token": gate.operator})
        (cookie,) = browser.cookies.values()
    url, prefix = gate.fabric.redis_url, gate.fabric._session.store.link.prefix
    stored = repr([await ask_once(url, "HGETALL", prefix + key) for key in ("tokens", "token-hashes")])
    assert "operator" in stored and gate.operator not in stored and cookie not in stored


async def test_a_revoked_first_token_is_not_made_again():
    async with running_gateway(App("bare", config={})) as gate:
        await gate.tokens.create_first()
        assert len(await gate.tokens.list()) == 1
        await gate.tokens.revoke("operator")
        await gate.tokens.create_first()
        assert await gate.tokens.list() == []
        assert not Path(gate.fabric._session.settings.data_dir, "token").exists()


async def test_tokens_and_sign_ins_expire(monkeypatch):
    monkeypatch.setattr(callers, "TRUSTED_FOR", 0.001)
    async with running_gateway(App("bare", config={})) as gate:
        token = await gate.token("brief", expires=2 * SIGN_IN_SECONDS)
        async with gate.client(token) as http, gate.client("") as browser:
            await browser.post("/v1/session", json={"token": token})
            for expected in ([200, 200], [200, 401], [401, 401]):
                await asyncio.sleep(callers.TRUSTED_FOR)
                assert [
                    (await client.get("/v1/session")).status_code for client in (http, browser)
                ] == expected
                await gate.fabric._session.store.advance(SIGN_IN_SECONDS * 1000)


async def test_a_cookie_works_until_its_sign_out_and_only_from_the_gateways_own_pages(gate):
    own, task = {"origin": gate.url}, {"to": "echo"}
    async with gate.client("") as browser:
        answer = await browser.post("/v1/session", json={"token": f" {gate.operator}\n"}, headers=own)
        assert {"HttpOnly", "SameSite=strict"} <= set(answer.headers["set-cookie"].split("; "))
        assert (await browser.get("/v1/session")).json() == {"name": "operator", "scopes": ["operator"]}
        for headers in (own, {"sec-fetch-site": "same-origin"}):
            assert (await browser.post("/v1/tasks", json=task, headers=headers)).status_code == 202
        foreign = [{"origin": origin} for origin in ("null", "http://127.0.0.1:1", "http://[")]
        for headers in (*foreign, {**own, "sec-fetch-site": "same-site"}):
            assert (await browser.post("/v1/tasks", json=task, headers=headers)).status_code == 403
            assert (
                await browser.post("/v1/session", json={"token": gate.operator}, headers=headers)
            ).status_code == 403
        assert (await browser.post("/v1/tasks", json=task)).status_code == 403
        ((name, secret),) = browser.cookies.items()
        assert (await browser.post("/v1/session", json={"token": secret})).status_code == 401
        await browser.delete("/v1/session", headers=own)
        assert (await browser.get("/v1/session", headers={"cookie": f"{name}={secret}"})).status_code == 401


async def test_a_form_signs_in_and_leads_only_to_the_gateway(gate):
    async with gate.client("") as browser:
        page = await browser.get("/console/tasks?a=1", headers={"accept": "text/html"})
        assert page.headers["location"] == "/console/sign-in?next=%2Fconsole%2Ftasks%3Fa%3D1"
        wrong = await browser.post("/v1/session", data={"token": "rf_no", "next": "/console/x"})
        assert wrong.headers["location"] == "/console/sign-in?failed=1&next=%2Fconsole%2Fx"
        assert not browser.cookies
        for target in (
            "/console/review?a=1",
            "//example.com",
            "/\\example.com",
            "https://example.com",
            "/\t/x",
        ):
            answer = await browser.post("/v1/session", data={"token": gate.operator, "next": target})
            assert answer.headers["location"] == (target if "console" in target else "/console")


async def test_the_command_makes_lists_and_revokes(gate):
    async def reach(*arguments):
        return await asyncio.to_thread(
            CliRunner().invoke, tokens, [*arguments, "--redis", gate.fabric.redis_url, "--app", "shop"]
        )

    made = await reach("create", "crm", "--scope", "Notify, people", "--to", "person:*", "--days", "30")
    async with gate.client(made.stdout.strip()) as http:
        assert (await http.get("/v1/session")).json() == {"name": "crm", "scopes": ["notify", "people"]}
    listed = (await reach("list")).stdout
    assert "person:*" in listed and "rf_" not in listed
    assert [(await reach("revoke", "crm")).exit_code for _ in range(2)] == [0, 2]


@pytest.mark.parametrize(
    "section", [{"prot": 1}, {"port": 0}, {"allow_urls": ["http://a"]}, {"allow_urls": ["10.0.0"]}]
)
async def test_a_fault_in_the_config_is_named(section):
    with pytest.raises(ConfigError, match="gateway"):
        App("bad", config={"gateway": section}).plan()
