"""The email channel: SMTP out and, if it has a mailbox to read, IMAP in."""

import asyncio

from reach_fabric.adapters.channels.mail.compose import compose
from reach_fabric.adapters.channels.mail.contacts import Contact, domain_of
from reach_fabric.adapters.channels.mail.imap import Folder
from reach_fabric.adapters.channels.mail.incoming import Incoming
from reach_fabric.adapters.channels.mail.settings import SmtpSettings
from reach_fabric.adapters.channels.mail.submission import Submission
from reach_fabric.adapters.channels.mail.threads import Signer
from reach_fabric.protocols.abilities import Abilities
from reach_fabric.protocols.channel import Channel, Polled, SendFailed
from reach_fabric.protocols.delivery import Delivery


class SmtpChannel(Channel[SmtpSettings]):
    Settings = SmtpSettings
    # In base64 this stays below the 25 MB that the large providers accept.
    abilities = Abilities(formats=("text", "html"), attachments=16 * 2**20, address="email", unsubscribe=True)

    def __init__(self, name: str, settings: SmtpSettings) -> None:
        super().__init__(name, settings)
        imap = settings.imap
        self._sender = Contact.parse(settings.sender)
        self._signer = Signer(
            imap.secret.get_secret_value() if imap else None, domain_of(self._sender.address)
        )
        self._submission = Submission(settings)
        self._folder = Folder(settings, imap) if imap else None
        self._incoming = Incoming(name, settings, self._signer)

    @classmethod
    def abilities_for(cls, settings: SmtpSettings) -> Abilities:
        if settings.imap is None:
            return cls.abilities
        return cls.abilities.changed_by(Abilities(replies=True, poll=settings.imap.every))

    @classmethod
    def check_address(cls, address: str) -> None:
        Contact.parse(address)

    async def send(self, delivery: Delivery) -> str:
        """Returns the Message-ID, which is the same on every retry."""
        recipient = self._recipient(delivery)
        message_id = self._signer.message_id(delivery.id, recipient.address)
        # Encoding a large body would hold up the other sends.
        mail = await asyncio.to_thread(compose, delivery, self._sender, recipient, message_id)
        await self._submission.submit(mail, recipient)
        return message_id

    async def probe(self) -> None:
        await self._submission.probe()

    async def poll(self, cursor: str | None) -> Polled:
        if self._folder is None:
            raise NotImplementedError
        return await asyncio.to_thread(self._folder.read, cursor, self._incoming.take)

    def _recipient(self, delivery: Delivery) -> Contact:
        address = delivery.address or self.settings.to
        if address is None:
            raise SendFailed("permanent", f"mail sent straight to channel:{self.name} needs its `to` setting")
        try:
            return Contact.parse(address)
        except ValueError as error:
            raise SendFailed("permanent", f"the recipient is not valid: {error}") from None
