import pickle
import subprocess
import sys

import pytest
from pydantic import SecretStr

from reach_fabric.adapters.channels.console import ConsoleChannel
from reach_fabric.adapters.channels.registry import plan_channels
from reach_fabric.adapters.config_file import load_config
from reach_fabric.protocols.channel import Channel, ChannelSettings
from reach_fabric.protocols.errors import ConfigError

MAIL = {"type": "SMTP", "host": "localhost", "sender": "bot@example.com", "password": "hunter2"}


class Bell(Channel):
    async def send(self, delivery):
        return None


class Pager(Bell):
    class Settings(ChannelSettings):
        token: SecretStr


def plan(own=None, **config):
    return plan_channels(load_config(config), own or {})


def reached_at(**addresses):
    return {"ed": {"addresses": addresses}}


def test_a_plan_pickles_and_shows_no_secret():
    plans = plan(channels={"mail": MAIL})
    assert pickle.loads(pickle.dumps(plans)) == plans
    assert plans["mail"].settings.password.get_secret_value() == "hunter2"
    assert "hunter2" not in repr(plans)


def test_console_exists_once_someone_is_reached_there():
    assert plan() == {}
    assert plan(people=reached_at(console="ed"))["console"].adapter is ConsoleChannel
    assert plan({"console": Bell}, people=reached_at(console="ed"))["console"].adapter is Bell


def test_an_own_adapter_is_a_channel_of_its_name_unless_an_entry_uses_it():
    plans = plan({"Bell": Bell, "Pager": Pager}, channels={"oncall": {"type": "pager", "token": "t"}})
    assert {name: found.adapter for name, found in plans.items()} == {"oncall": Pager, "Bell": Bell}


def test_an_own_adapter_comes_before_a_built_in():
    assert plan({"smtp": Bell}, channels={"mail": {"type": "smtp"}})["mail"].adapter is Bell


def test_a_package_adds_a_type_that_is_loaded_only_when_used(tmp_path, monkeypatch):
    package = tmp_path / "chimes-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: chimes\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(
        f"[reach_fabric.channels]\nchime = {__name__}:Bell\nbroken = no_such_module:Bell\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert plan(channels={"door": {"type": "chime"}})["door"].adapter is Bell
    with pytest.raises(ConfigError, match=r"channels\.door\.type: cannot load no_such_module"):
        plan(channels={"door": {"type": "broken"}})


@pytest.mark.parametrize(
    ("given", "rule"),
    [
        ({"channels": {"mail": {"type": "smpt"}}}, "channels.mail.type: .* Did you mean 'smtp'"),
        ({"channels": {"mail": MAIL | {"pasword": "hunter2"}}}, "mail.pasword: .* Did you mean 'password'"),
        ({"channels": {"mail": MAIL | {"password": ["hunter2"]}}}, "channels.mail: password: "),
        ({"channels": {"chat": {"type": "slack", "token": "t", "to": "ops"}}}, "chat.to: must be a member's"),
        ({"own": {"Pager": Pager}}, "channels.Pager: token: Field required"),
        ({"own": {"mail": Bell}, "channels": {"mail": MAIL}}, "would go unused"),
        ({"own": {"mute": Channel}}, "defines `send`"),
    ],
)
def test_a_fault_names_its_field_and_rule(given, rule):
    with pytest.raises(ConfigError, match=rule) as caught:
        plan(**given)
    assert "hunter2" not in str(caught.value)


def test_a_fault_names_the_file_it_came_from(tmp_path):
    (path := tmp_path / "staging.yaml").write_text("channels: {mail: {type: smtp}}")
    with pytest.raises(ConfigError, match=r"staging\.yaml: channels\.mail: host: Field required"):
        plan_channels(load_config(path), {})


def test_planning_imports_no_library_that_only_sending_needs():
    script = """
import sys
from reach_fabric.adapters.channels.registry import plan_channels
from reach_fabric.adapters.config_file import load_config
hook = {"type": "webhook", "url": "http://localhost/in", "secret": "s"}
plan_channels(load_config({"channels": {"hook": hook, "out": {"type": "console"}}}), {})
print(sorted({"httpx", "aiohttp", "aiosmtplib", "nh3", "yaml"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
