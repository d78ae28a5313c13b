"""Which arriving mail counts, and as what. A From header alone is never believed."""

import logging
from email.errors import MessageError
from email.message import Message as Mail

from reach_fabric.adapters.channels.mail.bounces import may_be_a_bounce, read_bounce
from reach_fabric.adapters.channels.mail.contacts import Contact, addresses_in
from reach_fabric.adapters.channels.mail.imap import Arrival
from reach_fabric.adapters.channels.mail.parsing import parse, subject_of, text_of
from reach_fabric.adapters.channels.mail.senders import author_of, is_authenticated, is_automatic
from reach_fabric.adapters.channels.mail.settings import SmtpSettings
from reach_fabric.adapters.channels.mail.threads import MESSAGE_ID, Signer, Thread
from reach_fabric.protocols.channel import Receipt, excerpt
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.inbound import Inbound
from reach_fabric.protocols.wording import clip

logger = logging.getLogger("reach_fabric")

_START_OF_A_BOUNCE = 256 * 2**10
_START_OF_A_REPLY = 40 * 2**20
_LONGEST_SUBJECT = 200


class Incoming:
    def __init__(self, name: str, settings: SmtpSettings, signer: Signer) -> None:
        self._name, self._settings, self._signer = name, settings, signer
        self._own_address = Contact.parse(settings.sender).address.lower()
        self._group = [Contact.parse(settings.to).address.lower()] if settings.to else []
        self._authserv_id = settings.imap.authserv_id if settings.imap else None

    def take(self, arrival: Arrival) -> Inbound | Receipt | None:
        """The body is fetched only if the headers say that the mail is for us."""
        try:
            head = parse(arrival.head)
            is_bounce = may_be_a_bounce(head) and not self._is_from_its_recipient(head)
            return self._bounce(arrival) if is_bounce else self._written(arrival, head)
        except (ValueError, LookupError, RecursionError, MessageError) as error:
            # A mail that cannot be read must not hold up those after it.
            self._leave(arrival, f"it cannot be read: {excerpt(str(error), self._settings)}")
            return None

    def _is_from_its_recipient(self, head: Mail) -> bool:
        """A postmaster may also be a person to whom we wrote."""
        author = author_of(head) or ""
        return any(self._signer.recognize(id, [author]) for id in _ids_in(head, "In-Reply-To"))

    def _bounce(self, arrival: Arrival) -> Receipt | None:
        bounce = read_bounce(parse(arrival.fetch(_START_OF_A_BOUNCE)), self._signer)
        if bounce is None:
            return None
        return Receipt(
            bounce.delivery_id,
            "refused" if bounce.is_hard else "failed",
            address=bounce.address,
            reason=excerpt(f"the mail bounced: {bounce.reason}", self._settings),
        )

    def _written(self, arrival: Arrival, head: Mail) -> Inbound | None:
        if (author := author_of(head)) is None or is_automatic(head):
            return None
        ancestors = _ids_in(head, "References") + _ids_in(head, "In-Reply-To")
        ancestors = list(dict.fromkeys(reversed(ancestors)))[::-1]
        # Any reader of the `to` address may reply, but only in its name: their own is not proven.
        signed = (self._signer.recognize(id, [author, *self._group]) for id in reversed(ancestors))
        if ours := next(filter(None, signed), None):
            thread, author = ours
        elif self._is_proven_outside_a_thread(arrival, head, author):
            thread = "".join(ancestors[-1:])
        else:
            return None
        own_id, subject = _ids_in(head, "Message-ID")[:1], clip(subject_of(head), _LONGEST_SUBJECT)
        text = text_of(parse(arrival.fetch(_START_OF_A_REPLY))) or ("" if ancestors else subject)
        if not text:
            self._leave(arrival, "it has no text")
            return None
        return Inbound(
            # With the author in it, nobody can use up the id of another's mail.
            id=derived_id(author, *own_id, content=b"" if own_id else arrival.head),
            address=author,
            text=text,
            thread=thread or None,
            reply_to=str(Thread((*ancestors, *own_id), subject)),
        )

    def _is_proven_outside_a_thread(self, arrival: Arrival, head: Mail, author: str) -> bool:
        # A signed mail to someone else keeps its signature when it is sent on to us.
        recipients = addresses_in(" ".join(head.get_all("To", []) + head.get_all("Cc", [])))
        if arrival.is_backlog or self._own_address not in recipients:
            return False
        if self._authserv_id and is_authenticated(head, author, self._authserv_id):
            return True
        proof = (
            f"{self._authserv_id} does not vouch for it" if self._authserv_id else "`authserv_id` is unset"
        )
        self._leave(arrival, f"it answers no mail that was sent to its From address, and {proof}")
        return False

    def _leave(self, arrival: Arrival, why: str) -> None:
        logger.warning("channel:%s ignores the mail with UID %d: %s", self._name, arrival.uid, why)


def _ids_in(mail: Mail, header: str) -> list[str]:
    return MESSAGE_ID.findall(mail.get(header, ""))
