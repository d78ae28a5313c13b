"""The email channel: one SMTP connection for each message."""

import asyncio
import base64
import contextlib
import email.utils
import ipaddress
import re
import ssl
from collections.abc import Iterator
from email.header import Header
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import aiosmtplib
from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from reach_fabric.adapters.channels.mime import mail_body
from reach_fabric.protocols.abilities import Abilities
from reach_fabric.protocols.channel import Channel, ChannelSettings, FailureKind, SendFailed, excerpt
from reach_fabric.protocols.content import Delivery
from reach_fabric.protocols.section import fold_case
from reach_fabric.protocols.wording import clip

_IMPLICIT_TLS_PORT = 465
_SUBMISSION_PORT = 587
_QUIT_SECONDS = 2

_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_ADDRESS = re.compile(rf"(?P<local>{_ATOM}(?:\.{_ATOM})*)@[\w-]+(?:\.[\w-]+)*")
_NAMED_ADDRESS = re.compile(r'"?(?P<name>[^<>@]{0,200}?)"? {0,9}<(?P<address>[^<>]*)>')
_ENHANCED_STATUS = re.compile(r"[45]\.\d{1,3}\.\d{1,3}")
_RECIPIENT_IS_GONE = frozenset({"5.1.1", "5.1.2", "5.1.3", "5.1.6", "5.1.10", "5.2.1"})
_TOO_MANY_RECIPIENTS = "5.5.3"
_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,900}>")


class _Contact(NamedTuple):
    name: str
    address: str

    @classmethod
    def parse(cls, text: str) -> Self:
        named = _NAMED_ADDRESS.fullmatch(text)
        name, address = (named["name"], named["address"]) if named else ("", text)
        parts = _ADDRESS.fullmatch(address)
        if not parts or not name.isprintable():
            raise ValueError("must be one email address, as in ed@example.com or Ed <ed@example.com>")
        if len(parts["local"].encode()) > 64 or len(address.encode()) > 254:
            raise ValueError("an email address has at most 254 bytes, 64 of them before the @")
        return cls(name, address)

    def as_header(self) -> str:
        if not self.name:
            return self.address
        name = f'"{email.utils.quote(self.name)}"' if _needs_no_encoding(self.name) else _encode(self.name)
        return f"{name} <{self.address}>"


class SmtpSettings(ChannelSettings):
    concurrency: int = Field(default=4, ge=1)
    """Each send is a connection, and mail servers allow a client few of those."""
    host: str
    port: int | None = Field(default=None, ge=1, le=65535)
    sender: str
    username: str | None = Field(default=None, min_length=1)
    password: SecretStr | None = Field(default=None, min_length=1)
    to: str | None = None
    """Who gets mail that is sent straight to the channel."""
    tls: Annotated[Literal["auto", "implicit", "starttls", "none"], BeforeValidator(fold_case)] = "auto"
    ca_file: Path | None = None
    """Certificates to trust in place of the system's."""
    timeout: float = Field(default=60, gt=0)
    """Seconds for each step of the exchange."""

    @field_validator("host")
    @classmethod
    def _check_host(cls, host: str) -> str:
        host = host.strip()
        if _ip_address(host) is None and not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?", host):
            raise ValueError("must be a host name or an IP address, with no scheme and no port")
        return host

    @field_validator("sender", "to")
    @classmethod
    def _check_contact(cls, contact: str | None) -> str | None:
        if contact is not None:
            _Contact.parse(contact := contact.strip())
        return contact

    @field_validator("ca_file")
    @classmethod
    def _check_ca_file(cls, path: Path | None) -> Path | None:
        if path is not None:
            # The process that sends may have another working directory.
            path = path.expanduser().absolute()
            try:
                ssl.create_default_context(cafile=path)
            except OSError as error:
                raise ValueError(f"cannot read PEM certificates from {path}: {error.strerror}") from None
        return path

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        if self.username and not self.password:
            raise ValueError("a `username` needs a `password`")
        if self.password and self.tls == "none" and not self._is_loopback:
            raise ValueError("`tls: none` would send the password to a remote host in clear. Remove either")
        return self

    @property
    def server_port(self) -> int:
        return self.port or (_IMPLICIT_TLS_PORT if self.tls == "implicit" else _SUBMISSION_PORT)

    @property
    def login_name(self) -> str:
        return self.username or _Contact.parse(self.sender).address

    @property
    def security(self) -> Literal["implicit", "starttls", "starttls if offered", "none"]:
        """What `tls` comes to for this host and port."""
        if self.tls != "auto":
            return self.tls
        if self.port == _IMPLICIT_TLS_PORT:
            return "implicit"
        if self.ca_file or not self._is_loopback:
            return "starttls"
        # A local relay often offers a self-signed certificate, so only a login is worth the upgrade.
        return "starttls if offered" if self.password else "none"

    @property
    def _is_loopback(self) -> bool:
        address = _ip_address(self.host)
        return address.is_loopback if address else self.host.lower() == "localhost"

    def secret_texts(self) -> Iterator[str]:
        yield from super().secret_texts()
        if self.password:
            password = self.password.get_secret_value()
            # As AUTH LOGIN and AUTH PLAIN send it; a server may echo a line that it rejects.
            for sent in (password, f"\0{self.login_name}\0{password}"):
                yield base64.b64encode(sent.encode()).decode()


class SmtpChannel(Channel[SmtpSettings]):
    Settings = SmtpSettings
    # In base64 this stays below the 25 MB that the large providers accept.
    abilities = Abilities(formats=("text", "html"), attachments=16 * 2**20, address="email")

    def __init__(self, name: str, settings: SmtpSettings) -> None:
        super().__init__(name, settings)
        self._sender = _Contact.parse(settings.sender)
        self._tls_context = ssl.create_default_context(cafile=settings.ca_file)
        self._own_hostname: str | None = None

    @classmethod
    def check_address(cls, address: str) -> None:
        _Contact.parse(address)

    async def send(self, delivery: Delivery) -> str:
        """Returns the Message-ID, which is the same on every retry."""
        recipient = self._recipient(delivery)
        domain = self._sender.address.rpartition("@")[2]
        message_id = f"<{delivery.id}@{domain}>"
        # Encoding a large body would hold up the other sends.
        mail = await asyncio.to_thread(_compose, delivery, self._sender, recipient, message_id)
        client = self._new_client()
        data_began = False
        failure = None
        try:
            try:
                await self._open(client)
                await self._announce(client, recipient, len(mail))
                data_began = True
                await client.data(mail)
            except (aiosmtplib.SMTPException, OSError) as error:
                failure = self._classify(error, data_began)
            # The verdict is in, and nothing that happens to QUIT changes it.
            with contextlib.suppress(aiosmtplib.SMTPException, OSError):
                await client.quit(timeout=_QUIT_SECONDS)
        finally:
            client.close()
        if failure:
            # Raised out here so that it has no `__context__`: the library's error is not redacted.
            raise failure
        return message_id

    def _recipient(self, delivery: Delivery) -> _Contact:
        address = delivery.address or self.settings.to
        if address is None:
            raise SendFailed("permanent", f"mail sent straight to channel:{self.name} needs its `to` setting")
        try:
            return _Contact.parse(address)
        except ValueError as error:
            raise SendFailed("permanent", f"the recipient is not valid: {error}") from None

    def _new_client(self) -> aiosmtplib.SMTP:
        security = self.settings.security
        return aiosmtplib.SMTP(
            hostname=self.settings.host,
            port=self.settings.server_port,
            local_hostname=self._own_hostname,
            timeout=self.settings.timeout,
            use_tls=security == "implicit",
            start_tls=None if security == "starttls if offered" else security == "starttls",
            tls_context=self._tls_context,
        )

    async def _open(self, client: aiosmtplib.SMTP) -> None:
        await client.connect()
        # The library finds this name through DNS, which is too slow to repeat for each message.
        self._own_hostname = client.local_hostname
        if self.settings.password:
            await client.login(self.settings.login_name, self.settings.password.get_secret_value())
        elif client.is_ehlo_or_helo_needed:
            # `mail` falls back to HELO for a server that knows no EHLO.
            with contextlib.suppress(aiosmtplib.SMTPHeloError):
                await client.ehlo()

    async def _announce(self, client: aiosmtplib.SMTP, recipient: _Contact, size: int) -> None:
        options = [f"SIZE={size}"] if client.supports_extension("size") else []
        if not (self._sender.address + recipient.address).isascii():
            if client.is_connected and not client.supports_extension("smtputf8"):
                raise aiosmtplib.SMTPNotSupported("an address is not ASCII, and the server lacks SMTPUTF8")
            options.append("SMTPUTF8")
        await client.mail(self._sender.address, options=options, encoding="utf-8")
        await client.rcpt(recipient.address, encoding="utf-8")

    def _classify(self, error: Exception, data_began: bool) -> SendFailed:
        server = f"{self.settings.host}:{self.settings.server_port}"
        if isinstance(error, aiosmtplib.SMTPResponseException) and 400 <= error.code < 600:
            reply = excerpt(error.message, self.settings)
            return SendFailed(_kind_of_reply(error), f"{server} answered {error.code} {reply}")
        reason = excerpt(getattr(error, "message", None) or str(error), self.settings)
        if data_began:
            # The library does not tell whether the final dot had left, so assume that it had.
            return SendFailed("unknown", f"{server} gave no verdict on the mail it was sent: {reason}")
        if isinstance(error, OSError | aiosmtplib.SMTPResponseException):
            return SendFailed("transient", f"the connection to {server} failed: {reason}")
        return SendFailed("permanent", f"{server} cannot do what this mail needs: {reason}")


def _kind_of_reply(reply: aiosmtplib.SMTPResponseException) -> FailureKind:
    enhanced = _ENHANCED_STATUS.match(reply.message)
    status = enhanced[0] if enhanced else ""
    if reply.code < 500:
        # 454 4.7.0 is a passing failure of AUTH or STARTTLS, and says nothing about pace.
        return "throttled" if status.startswith("4.7.") and reply.code != 454 else "transient"
    if isinstance(reply, aiosmtplib.SMTPRecipientRefused):
        if status in _RECIPIENT_IS_GONE:
            return "refused"
        if reply.code == 552 and status in ("", _TOO_MANY_RECIPIENTS):
            return "transient"
    # A bare 550 may as well mean "relaying denied", which is no fault of the recipient.
    return "permanent"


def _compose(delivery: Delivery, sender: _Contact, recipient: _Contact, message_id: str) -> bytes:
    message, text = delivery.message, delivery.message.plain
    subject = clip(_one_line(message.title or ""), 500) or clip(_one_line(text.lstrip().split("\n")[0]), 78)
    # Not set through the email package: it decodes a title such as "=?utf-8?q?=0D=0ABcc:...?=", and
    # some of its versions then write out the line break.
    headers = {
        "From": sender.as_header(),
        "To": recipient.as_header(),
        "Subject": subject if _needs_no_encoding(subject) else _encode(subject),
        "Date": email.utils.formatdate(localtime=True),
        "Message-ID": message_id,
        "Auto-Submitted": "auto-generated",
        "MIME-Version": "1.0",
    }
    if delivery.thread and _MESSAGE_ID.fullmatch(delivery.thread):
        headers["In-Reply-To"] = headers["References"] = delivery.thread
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode() + mail_body(message)


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x20\x7f-\x9f\u2028\u2029]+", " ", text).strip()


def _needs_no_encoding(text: str) -> bool:
    return text.isascii() and "=?" not in text


def _encode(text: str) -> str:
    return Header(text, "utf-8", header_name="Subject").encode(linesep="\r\n")


def _ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
