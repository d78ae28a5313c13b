"""Each YAML block in the manual is the reach.yaml of an app that can be planned."""

import json
import re
from functools import cache

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from reach_fabric import App, Context
from tests.docs.pages import blocks


def pem(key):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form).decode()


@cache
def secrets():
    """Those whose form an adapter checks."""
    account = {
        "type": "service_account",
        "project_id": "news",
        "client_email": "bot@example.com",
        "private_key": pem(rsa.generate_private_key(65537, 2048)),
    }
    return {
        "APNS_KEY": pem(ec.generate_private_key(ec.SECP256R1())),
        "FCM_KEY": json.dumps(account),
        "OPS_APPRISE_URL": "json://example.com/in",
        "JPUSH_APP_KEY": "a" * 24,
        "MAIL_SECRET": "b" * 32,
        "TELEGRAM_TOKEN": "123456:" + "a" * 35,
        "TWILIO_SID": "AC" + "0" * 32,
        "WECOM_AES_KEY": "a" * 43,
        "DISCORD_PUBLIC_KEY": "a" * 64,
    }


def what_it_leaves_to_other_pages(given):
    channels = {
        name: {"type": "webhook", "url": "https://example.com", "secret": "s", "abilities": {"address": kind}}
        for name, kind in {"mail": "email", "sms": "phone", "chat": "chat", "push": "push"}.items()
    }
    rest = {"channels": channels, "people": {"ann": {}, "oncall": {}}}
    return "".join(yaml.safe_dump({name: section}) for name, section in rest.items() if name not in given)


@pytest.mark.parametrize("block", blocks("yaml"), ids=str)
def test_a_config_loads(block, tmp_path, monkeypatch):
    for name in re.findall(r"\$\{([A-Z_]+)\}", block.source):
        plain = "https://example.com/in" if name.endswith("_URL") else "a" * 32
        monkeypatch.setenv(name, secrets().get(name, plain))
    given = yaml.safe_load(block.source)
    (tmp_path / "reach.yaml").write_text(block.source + what_it_leaves_to_other_pages(given), "utf-8")
    app = App("newsroom", tmp_path / "reach.yaml")

    @app.agent
    async def backup(ctx: Context, text: str) -> str: ...

    addresses = {agent.address for agent in app.plan().hosted}
    assert addresses >= {f"channel:{name}" for name in given.get("channels", ())}
