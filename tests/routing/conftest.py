import pytest

from tests.support import make_app

PEOPLE = {
    "ann": {"addresses": {"chat": "@ann", "mail": "ann@example.com"}},
    "bo": {"addresses": {"chat": "@bo"}, "timezone": "Asia/Shanghai"},
}


def app_with(policy=None, people=PEOPLE, chat=None, mail=None, **limits):
    channels = {"chat": {"type": "console", **(chat or {})}, "mail": {"type": "console", **(mail or {})}}
    return make_app(people=people, channels=channels, policy=policy, **limits)


@pytest.fixture
def start(reach):
    return lambda *args, **options: reach(app_with(*args, **options))
