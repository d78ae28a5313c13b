"""Hands mail to an SMTP server, on one connection for each."""

import contextlib
import ssl

import aiosmtplib

from reach_fabric.adapters.channels.mail.contacts import Contact
from reach_fabric.adapters.channels.mail.settings import SmtpSettings
from reach_fabric.adapters.channels.mail.statuses import ENHANCED_STATUS, means_gone
from reach_fabric.protocols.channel import FailureKind, SendFailed, excerpt

_QUIT_SECONDS = 2
_TOO_MANY_RECIPIENTS = "5.5.3"


class Submission:
    def __init__(self, settings: SmtpSettings) -> None:
        self.settings = settings
        self._sender = Contact.parse(settings.sender)
        self._tls_context = ssl.create_default_context(cafile=settings.ca_file)
        self._own_hostname: str | None = None

    async def submit(self, mail: bytes, recipient: Contact) -> None:
        """Raises `SendFailed`."""
        await self._converse((mail, recipient))

    async def probe(self) -> None:
        """Connect and log in, and send nothing."""
        await self._converse(None)

    async def _converse(self, errand: tuple[bytes, Contact] | None) -> None:
        client = self._new_client()
        data_began = False
        failure = None
        try:
            try:
                await self._open(client)
                if errand:
                    mail, recipient = errand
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

    async def _announce(self, client: aiosmtplib.SMTP, recipient: Contact, size: int) -> None:
        options = [f"SIZE={size}"] if client.supports_extension("size") else []
        if client.supports_extension("dsn"):
            # A bounce then returns neither the attachments nor a question's link.
            options.append("RET=HDRS")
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
    enhanced = ENHANCED_STATUS.match(reply.message)
    status = enhanced[0] if enhanced else ""
    if reply.code < 500:
        # 454 4.7.0 is a passing failure of AUTH or STARTTLS, and says nothing about pace.
        return "throttled" if status.startswith("4.7.") and reply.code != 454 else "transient"
    if isinstance(reply, aiosmtplib.SMTPRecipientRefused):
        if status and means_gone(status, reply.message):
            return "refused"
        if reply.code == 552 and status in ("", _TOO_MANY_RECIPIENTS):
            return "transient"
    # A bare 550 may as well mean "relaying denied", which is no fault of the recipient.
    return "permanent"
