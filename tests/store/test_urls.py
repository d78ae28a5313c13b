"""What a Redis URL may say, and TLS."""

import pytest

from reach_fabric import ConfigError, Rejected, connect, connect_sync
from reach_fabric.fabric.store.location import locate
from reach_fabric.fabric.store.server import ask_once, shown
from tests.servers import HOST
from tests.store.fleet import SYNCED
from tests.store.load import hosted, logging_app


def test_a_sentinel_url_is_read_in_full():
    location = locate("rediss+sentinel://me:p%40ss@a,[::1]:7/my%20app/2?sentinel_password=x&ssl_password=y")
    assert (location.addresses, location.service) == ((("a", 26379), ("::1", 7)), "my app")
    data, sentinel = (location.connection(("a", 1), to_sentinel=to) for to in (False, True))
    assert (data.username, data.password, data.db) == ("me", "p@ss", 2)
    assert (sentinel.username, sentinel.password, sentinel.db) == (None, "x", 0)


@pytest.mark.parametrize(
    ("url", "seen"),
    [
        ("redis://me:hunter2@host:1/2", "redis://host:1/2"),
        ("redis://:hun@ter2@host", "redis://host"),
        ("rediss://host?password=hun@ter2&ssl_password=hunter2", "rediss://host"),
        ("redis+sentinel://:hunter2@a,[::1]/main?sentinel_password=hunter2", "redis+sentinel://a,[::1]/main"),
        ("unix://:hunter2@/run/redis?password=hunter2", "unix:///run/redis"),
    ],
)
def test_a_url_is_shown_without_its_credentials(url, seen):
    assert shown(url) == seen


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:hunter2?x@host", "not valid"),
        ("redis://me:12/hunter2@host", "not valid"),
        ("redis://me:12#hunter2@host", "not valid"),
        ("redis://me:12?hunter2@host", "does not take"),
        ("redis+sentinel://me:12/hunter2@host", "not valid"),
        ("redis+sentinel://:hunter2@host", "SERVICE"),
        (":hunter2@host", "not valid"),
        ("redis://:hunter2@host?ssl_ca_certs=ca.pem", "need rediss://"),
        ("rediss://:hunter2@host?ssl_cert_reqs=no", "required, optional or none"),
    ],
)
def test_a_mistyped_url_is_refused_and_not_quoted(url, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        locate(url)
    assert "hunter2" not in str(raised.value) + shown(url)


async def test_work_runs_over_tls_with_an_own_ca_and_a_client_certificate(fleet):
    fleet.use_tls()
    plain = f"rediss://{HOST}:{(await fleet.server(*SYNCED)).port}"
    url = f"{plain}?{fleet.tls_query}"
    async with hosted(logging_app(), url), connect(url) as caller:
        assert await caller.ask("log", 1, key="k") == 1
        with connect_sync(url) as blocking:
            assert blocking.state("log", "k") == {"numbers": [1]}

    with pytest.raises(Rejected, match=r"is not trusted.*ssl_ca_certs"):
        await ask_once(f"{plain}?ssl_certfile={fleet.pem}", "PING")
    with pytest.raises(Rejected, match="does not answer"):
        await ask_once(f"{plain}?ssl_ca_certs={fleet.ca}", "PING")
    with pytest.raises(ConfigError, match=r"ssl_ca_certs .* does not exist"):
        await ask_once(f"{plain}?ssl_ca_certs={fleet.ca}.gone", "PING")


async def test_a_certificate_for_another_host_is_refused(fleet):
    fleet.use_tls("other.example")
    port = (await fleet.server()).port
    with pytest.raises(Rejected, match=r"is not trusted.*mismatch"):
        await ask_once(f"rediss://{HOST}:{port}?{fleet.tls_query}", "PING")
