"""The settings of an email channel."""

import base64
import ipaddress
import re
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from reach_fabric.adapters.channels.mail.contacts import Contact
from reach_fabric.protocols.channel import ChannelSettings
from reach_fabric.protocols.loopback import is_loopback
from reach_fabric.protocols.policy import Span
from reach_fabric.protocols.section import Name, Section, Text, fold_case

_IMPLICIT_TLS_PORT, _SUBMISSION_PORT = 465, 587
_IMAPS_PORT, _IMAP_PORT = 993, 143
_IN_CLEAR = "`tls: none` would send the password to a remote host in clear"


def _check_host(host: str) -> str:
    host = host.strip().lower()
    if not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?", host):
        try:
            ipaddress.ip_address(host)
        except ValueError:
            raise ValueError("must be a host name or an IP address, with no scheme and no port") from None
    return host


def _check_contact(contact: str) -> str:
    Contact.parse(contact := contact.strip())
    return contact


def _check_ca_file(path: Path) -> Path:
    # The process that sends may have another working directory.
    path = path.expanduser().absolute()
    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        raise ValueError(f"cannot read PEM certificates from {path}: {error.strerror}") from None
    return path


_Host = Annotated[str, AfterValidator(_check_host)]
_Port = Annotated[int, Field(ge=1, le=65535)]
_Contact = Annotated[str, AfterValidator(_check_contact)]
_CaFile = Annotated[Path, AfterValidator(_check_ca_file)]
_Tls = Annotated[Literal["auto", "implicit", "starttls", "none"], BeforeValidator(fold_case)]


class ImapSettings(Section):
    """The mailbox that gets the sender's mail. The login defaults to that for SMTP."""

    host: _Host
    secret: SecretStr = Field(min_length=16)
    """Signs each Message-ID. Never the password, which any recipient could then guess at offline."""
    port: _Port | None = None
    tls: _Tls = "auto"
    ca_file: _CaFile | None = None
    username: Name | None = None
    password: SecretStr | None = Field(default=None, min_length=1)
    folder: Name = "INBOX"
    every: Span = 30
    authserv_id: Annotated[Text, BeforeValidator(fold_case)] | None = None
    """The receiving server's name in Authentication-Results. With it, mail outside our threads is read."""

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if self.tls == "none" and not is_loopback(self.host):
            raise ValueError(_IN_CLEAR)
        return self

    @property
    def server_port(self) -> int:
        return self.port or (_IMAPS_PORT if self.security == "implicit" else _IMAP_PORT)

    @property
    def security(self) -> Literal["implicit", "starttls", "none"]:
        if self.tls != "auto":
            return self.tls
        return "starttls" if self.port == _IMAP_PORT else "implicit"


class SmtpSettings(ChannelSettings):
    concurrency: int = Field(default=4, ge=1)
    """Each send is a connection, and mail servers allow a client few of those."""
    host: _Host
    port: _Port | None = None
    sender: _Contact
    username: Name | None = None
    password: SecretStr | None = Field(default=None, min_length=1)
    to: _Contact | None = None
    """Who gets mail that is sent straight to the channel."""
    tls: _Tls = "auto"
    ca_file: _CaFile | None = None
    """Certificates to trust in place of the system's."""
    timeout: float = Field(default=60, gt=0)
    """Seconds for each step of an exchange."""
    imap: ImapSettings | None = None

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        if self.username and not self.password:
            raise ValueError("a `username` needs a `password`")
        if self.password and self.tls == "none" and not is_loopback(self.host):
            raise ValueError(f"{_IN_CLEAR}. Remove either")
        if self.imap and not (self.imap.password or self.password):
            raise ValueError("`imap` needs a `password`, its own or the channel's")
        if self.imap and self.imap.secret in (self.password, self.imap.password):
            raise ValueError("`imap.secret` must not be a password. Make one with `openssl rand -hex 16`")
        return self

    @property
    def server_port(self) -> int:
        return self.port or (_IMPLICIT_TLS_PORT if self.tls == "implicit" else _SUBMISSION_PORT)

    @property
    def login_name(self) -> str:
        return self.username or Contact.parse(self.sender).address

    @property
    def imap_login(self) -> tuple[str, str]:
        name, password = (self.imap.username, self.imap.password) if self.imap else (None, None)
        password = password or self.password
        return name or self.login_name, password.get_secret_value() if password else ""

    @property
    def security(self) -> Literal["implicit", "starttls", "starttls if offered", "none"]:
        """What `tls` comes to for this host and port."""
        if self.tls != "auto":
            return self.tls
        if self.port == _IMPLICIT_TLS_PORT:
            return "implicit"
        if self.ca_file or not is_loopback(self.host):
            return "starttls"
        # A local relay often offers a self-signed certificate, so only a login is worth the upgrade.
        return "starttls if offered" if self.password else "none"

    def secret_texts(self) -> Iterator[str]:
        yield from super().secret_texts()
        smtp_login = self.login_name, self.password.get_secret_value() if self.password else ""
        for name, password in (smtp_login, self.imap_login):
            # As the mechanisms LOGIN and PLAIN send it; a server may echo a line that it rejects.
            for sent in (password, f"\0{name}\0{password}") if password else ():
                yield base64.b64encode(sent.encode()).decode()
