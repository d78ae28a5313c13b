import asyncio
import base64
import json
import re
import socket
import time

import pytest
import trustme
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from hypercorn.asyncio import serve
from hypercorn.config import Config
from pydantic import ValidationError

from reach_fabric import Message, SendFailed
from reach_fabric.adapters.channels.apns import ApnsChannel
from reach_fabric.testing.contract import ChannelContract, Response, StandIn

KEY = ec.generate_private_key(ec.SECP256R1())
KEY_ID, TEAM_ID, TOPIC = "ABC123DEFG", "DEF123GHIJ", "com.example.news"


def p8(key):
    layout = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*layout).decode()


def error(status, reason):
    return Response({"reason": reason}, status)


def issued_at(token):
    """None unless the team's key signed it, as JWS says: r and s in 32 bytes each."""
    header, claims, signature = (base64.urlsafe_b64decode(part + "==") for part in token.split("."))
    der = encode_dss_signature(int.from_bytes(signature[:32]), int.from_bytes(signature[32:]))
    try:
        KEY.public_key().verify(der, token.rpartition(".")[0].encode(), ec.ECDSA(hashes.SHA256()))
    except InvalidSignature:
        return None
    is_ours = json.loads(header) == {"alg": "ES256", "kid": KEY_ID} and json.loads(claims)["iss"] == TEAM_ID
    return json.loads(claims)["iat"] if is_ours else None


class ApnsStandIn(StandIn):
    adapter = ApnsChannel
    address = "00fc13ad" * 8
    http2 = True
    says_how_long = False

    def __init__(self):
        self.updated_at = 0

    def settings(self):
        return {"base_url": self.url, "key": p8(KEY), "key_id": KEY_ID, "team_id": TEAM_ID, "topic": TOPIC}

    def wrong_settings(self):
        return {"key": p8(ec.generate_private_key(ec.SECP256R1()))}

    def handle(self, request):
        headers = request.headers
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return error(403, "MissingProviderToken")
        if (iat := issued_at(token)) is None:
            return error(403, "InvalidProviderToken")
        if token not in self.issued:
            if time.time() - self.updated_at < 20 * 60:
                return error(429, "TooManyProviderTokenUpdates")
            self.updated_at = time.time()
            self.issued.append(token)
            self.tokens.add(token)
        if token not in self.tokens or time.time() - iat > 3600:
            return error(403, "ExpiredProviderToken")
        broken = {
            "BadPath": not request.path.startswith("/3/device/"),
            "BadDeviceToken": request.path != f"/3/device/{self.address}",
            "TopicDisallowed": headers.get("apns-topic") != TOPIC,
            "InvalidPushType": headers.get("apns-push-type") != "alert",
            "BadPriority": headers.get("apns-priority", "10") not in ("1", "5", "10"),
            "BadExpirationDate": not headers.get("apns-expiration", "0").isdecimal(),
            "BadCollapseId": len(headers.get("apns-collapse-id", "")) > 64,
            "BadMessageId": not re.fullmatch(
                r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", headers["apns-id"]
            ),
        }
        if reason := next((reason for reason, is_broken in broken.items() if is_broken), None):
            return error(400, reason)
        if len(request.body) > 4096:
            return error(413, "PayloadTooLarge")
        alert = request.json["aps"]["alert"]
        self.accept(f"{alert.get('title', '')}\n{alert['body']}", key=headers.get("apns-collapse-id"))
        return Response(headers={"apns-id": headers["apns-id"]})

    def expire_tokens(self):
        super().expire_tokens()
        self.updated_at -= 3600

    def throttled(self):
        return error(429, "TooManyProviderTokenUpdates")

    def errors(self):
        bad = """BadTopic MissingTopic TopicDisallowed DeviceTokenNotForTopic InvalidPushType PayloadEmpty
            BadCollapseId BadMessageId BadPriority BadExpirationDate DuplicateHeaders MissingDeviceToken"""
        forbidden = """InvalidProviderToken MissingProviderToken Forbidden BadEnvironmentKeyIdInToken
            UnrelatedKeyIdInToken"""
        return [
            *((error(400, reason), "permanent") for reason in bad.split()),
            *((error(403, reason), "permanent") for reason in forbidden.split()),
            (error(413, "PayloadTooLarge"), "permanent"),
            (Response({"reason": "Unregistered", "timestamp": 1767605400000}, 410), "refused"),
            (error(410, "ExpiredToken"), "refused"),
            (error(400, "IdleTimeout"), "transient"),
            (error(429, "TooManyRequests"), "transient"),
            (error(500, "InternalServerError"), "transient"),
            (error(503, "ServiceUnavailable"), "transient"),
            (error(503, "Shutdown"), "transient"),
        ]


class TestApns(ChannelContract):
    stand_in = ApnsStandIn


@pytest.fixture
async def apns():
    async with ApnsStandIn().running() as provider:
        yield provider


async def test_a_bad_token_is_suppressed_only_once_the_environment_has_proved_right(apns):
    async def kind_for_a_bad_token():
        with pytest.raises(SendFailed) as caught:
            await apns.send(address="ab" * 32)
        return caught.value.kind

    assert await kind_for_a_bad_token() == "permanent"
    await apns.send()
    assert await kind_for_a_bad_token() == "refused"


async def test_a_token_is_renewed_between_20_and_60_minutes(apns, monkeypatch):
    start = time.time()
    for minutes in range(0, 180, 7):
        monkeypatch.setattr(time, "time", lambda minutes=minutes: start + minutes * 60)
        await apns.send()
    assert len(apns.requests) == len(apns.accepted) == 26


@pytest.mark.parametrize("delivery_id", ["5f1c", "5f1c" * 20])
async def test_a_resend_collapses_into_the_first(apns, delivery_id):
    ids = [await apns.send(id=each) for each in (delivery_id, delivery_id, delivery_id + "0")]
    first, again, other = [accepted.key for accepted in apns.accepted]
    assert first == again != other
    assert ids[0] == ids[1] != ids[2]


async def test_the_title_counts_toward_the_limit_and_little_room_is_wasted(apns):
    await apns.send(Message('"' * 3000, title="題" * 300))
    assert 4080 < len(apns.accepted[0].request.body) <= 4096


async def test_a_token_and_a_key_may_be_as_people_paste_them(apns):
    apns.open_channel(apns.settings() | {"key": p8(KEY).replace("\n", "\\n")})
    await apns.send(address="<" + " ".join(["00FC13AD"] * 8) + ">", priority="bulk")
    assert apns.accepted[0].request.headers["apns-priority"] == "5"


async def test_a_key_of_another_kind_is_refused(apns):
    with pytest.raises(ValidationError, match="p8 key"):
        apns.open_channel(apns.settings() | {"key": p8(ec.generate_private_key(ec.SECP384R1()))})


@pytest.mark.parametrize(
    ("sandbox", "url"), [(False, "https://api.push.apple.com"), (True, "https://api.sandbox.push.apple.com")]
)
async def test_the_sandbox_has_its_own_host(apns, sandbox, url):
    entry = {name: value for name, value in apns.settings().items() if name != "base_url"}
    assert ApnsChannel.Settings(**entry, sandbox=sandbox).url == url


async def test_over_tls_concurrent_sends_share_one_http2_connection(apns, tmp_path, monkeypatch):
    seen, done, authority, config = [], asyncio.Event(), trustme.CA(), Config()

    async def server(scope, receive, send):
        if scope["type"] == "http":
            while (await receive()).get("more_body"):
                pass
            seen.append((scope["http_version"], scope["client"]))
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body"})

    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    port = socket.create_server(("127.0.0.1", 0))
    apns.open_channel(apns.settings() | {"base_url": f"https://127.0.0.1:{port.getsockname()[1]}"})
    config.certfile = config.keyfile = str(tmp_path / "server.pem")
    config.bind, config.h2_max_concurrent_streams = [f"fd://{port.detach()}"], 10
    serving = asyncio.create_task(serve(server, config, shutdown_trigger=done.wait))
    try:
        await asyncio.gather(*(apns.send() for _ in range(50)))
    finally:
        await apns.channel.aclose()
        done.set()
        await serving
    assert (len(seen), len(set(seen)), seen[0][0]) == (50, 1, "2")
