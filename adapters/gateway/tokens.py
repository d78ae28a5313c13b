"""Making, finding and revoking tokens. Redis holds only their hashes."""

import os
import re
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from reach_fabric.fabric.session import Session
from reach_fabric.protocols.address import check_name
from reach_fabric.protocols.errors import ConfigError, Rejected
from reach_fabric.protocols.events import instant
from reach_fabric.protocols.gateway import SCOPES, Grant
from reach_fabric.protocols.options import When, check_count, check_text, milliseconds
from reach_fabric.protocols.wording import clip, suggest

TOKEN_FILE = "token"
"""In the data folder: the first operator's token."""
USUAL_RATE = 6000
SIGN_IN_SECONDS = 12 * 3600

_SECRET = re.compile(r"rf_[\w-]{43}", re.ASCII)
_MOST_PATTERNS = 100


def hash_of(secret: bytes) -> str:
    """A secret has 256 random bits, so a fast hash with no salt is enough."""
    return sha256(secret).hexdigest()


def _new_secret() -> str:
    return f"rf_{secrets.token_urlsafe(32)}"


class Tokens:
    def __init__(self, session: Session) -> None:
        self._session, self._store = session, session.store
        self._file = Path(session.settings.data_dir, TOKEN_FILE)

    async def create(
        self,
        name: str,
        scopes: Iterable[str] = ("agents",),
        *,
        to: Iterable[str] = (),
        rate: int | None = None,
        expires: When | None = None,
    ) -> str:
        """The token, which cannot be had again. A `rate` of 0 is no limit, which is an operator's default."""
        secret, grant = _new_secret(), await self._grant(name, scopes, to, rate, expires)
        verdict = await self._add(secret, grant, first=False)
        if verdict == "taken":
            raise Rejected(f"a token is already called {name}. Revoke it first, or choose another name.")
        if verdict == "too_many":
            raise Rejected("this app has as many tokens as it can hold. Revoke those that are not in use.")
        return secret

    async def create_first(self) -> None:
        """Once in an app's life. The file comes first, so that no crash loses the token."""
        if await self._store.call("had_token"):
            return
        secret = self._kept() or self._keep(_new_secret())
        await self._add(secret, await self._grant("operator", ["operator"], (), None, None), first=True)

    async def list(self) -> list[Grant]:
        grants = map(Grant.model_validate_json, await self._store.call("grants"))
        return sorted(grants, key=lambda grant: grant.name)

    async def revoke(self, name: str) -> None:
        hashed = await self._store.call("revoke_token", check_text("a name", name, self._session.limits))
        if not hashed:
            names = [grant.name for grant in await self.list()]
            raise Rejected(f"no token is called {clip(name, 100)!r}. {suggest(name, names)}")
        # An emptied Redis would otherwise take it for its first token again.
        with suppress(OSError, ConfigError):
            if hash_of((self._kept() or "").encode()) == hashed:
                self._file.unlink()

    async def find(self, hashed: str) -> Grant | None:
        """By the hash of a token or of a sign-in."""
        stored = await self._store.call("grant", hashed)
        return Grant.model_validate_json(stored) if stored else None

    async def sign_in(self, hashed: str) -> str | None:
        """A secret that stands for the token for some hours, or None if there is no such token."""
        secret = secrets.token_urlsafe(32)
        is_valid = await self._store.call("sign_in", hashed, hash_of(secret.encode()), SIGN_IN_SECONDS * 1000)
        return secret if is_valid else None

    async def sign_out(self, hashed: str) -> None:
        await self._store.call("sign_out", hashed)

    async def _grant(
        self, name: str, scopes: Iterable[str], to: Iterable[str], rate: int | None, expires: When | None
    ) -> Grant:
        try:
            check_name(name, "a token")
        except ConfigError as error:
            raise Rejected(str(error)) from None
        wanted = {scope.strip().lower() for scope in scopes}
        for scope in wanted.difference(SCOPES):
            raise Rejected(f"no scope is called {clip(scope, 100)!r}. {suggest(scope, SCOPES)}")
        patterns = tuple(check_text("an address", pattern.strip(), self._session.limits) for pattern in to)
        if len(patterns) > _MOST_PATTERNS:
            raise Rejected(f"a token is held to at most {_MOST_PATTERNS} addresses. Use * in them.")
        if patterns and "operator" in wanted:
            raise Rejected("an operator's token cannot be held to some addresses, since it can do anything")
        if rate is None:
            rate = 0 if "operator" in wanted else USUAL_RATE
        now = await self._store.now()
        span, due = (None, None) if expires is None else milliseconds("expires", expires)
        ends = due if span is None else now + span
        if ends is not None and ends <= now:
            raise Rejected("the token would have expired already")
        return Grant(
            name=name,
            scopes=tuple(scope for scope in SCOPES if scope in wanted),
            to=patterns,
            rate=check_count("rate", rate, 10**9) if rate else None,
            created_at=instant(now),
            expires_at=instant(ends) if ends else None,
        )

    async def _add(self, secret: str, grant: Grant, *, first: bool) -> str:
        token: dict[str, object] = {"hash": hash_of(secret.encode()), "grant": grant.model_dump_json()}
        if grant.expires_at:
            token["expires"] = round(grant.expires_at.timestamp() * 1000)
        return str(await self._store.call("add_token", grant.name, token, first))

    def _kept(self) -> str | None:
        try:
            secret = self._file.read_text("latin-1").strip()
        except FileNotFoundError:
            return None
        if not _SECRET.fullmatch(secret):
            raise ConfigError(f"{self._file} does not hold a token. Move it away.")
        return secret

    def _keep(self, secret: str) -> str:
        """Only its owner can read the file. Of two gateways that start together, the first one's stands."""
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=self._file.parent) as draft, suppress(FileExistsError):
            print(secret, file=draft, flush=True)
            os.fsync(draft.fileno())
            os.link(draft.name, self._file)
        return self._kept() or secret
