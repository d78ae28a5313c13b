"""What a mail server's status codes mean, in a reply or in a bounce."""

import re

ENHANCED_STATUS = re.compile(r"(?<![\w.])[45]\.\d{1,3}\.\d{1,3}(?!\.?\d)")
_RECIPIENT_IS_GONE = frozenset({"5.1.1", "5.1.2", "5.1.3", "5.1.6", "5.1.10", "5.2.1"})
_NO_SUCH_RECIPIENT = re.compile(
    r"(user|recipient|mailbox) (unknown|not found|not listed)|no mailbox here"
    r"|(unknown|no such|invalid) (user|recipient|mailbox)"
    r"|(mailbox|user|account|recipient) does ?n[o']t exist|doesn't have an? \S+ account",
    re.I,
)
# Postfix refuses our own address with the recipient's codes, and Gmail gives 5.2.1 for a flooded mailbox.
_ANOTHER_CAUSE = re.compile(
    r"\b(sender (address|verif)|spam\b|block(ed|list)|blacklist|at a rate|quota)", re.I
)


def means_gone(status: str, words: str) -> bool:
    """Whether the recipient does not exist. Without a status, by the words alone."""
    if _ANOTHER_CAUSE.search(words):
        return False
    return status in _RECIPIENT_IS_GONE if status else _NO_SUCH_RECIPIENT.search(words) is not None
