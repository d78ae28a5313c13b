"""The wall between test traffic and production."""

from reach_fabric.protocols.content import Message


def is_test_traffic(message: Message, environment: str) -> bool:
    return message.test_only or environment == "test"


def barrier(message: Message, environment: str, test_channel: bool, test_person: bool | None) -> str | None:
    """Why the message may not go this way, if so. `test_person` is None for mail straight to a channel."""
    if not is_test_traffic(message, environment):
        return None
    what = "a test-only message" if message.test_only else "the test environment"
    if not test_channel:
        return f"{what} cannot use a channel that lacks `test: true`"
    if test_person is False:
        return f"{what} cannot reach a person who lacks `test: true`"
    return None
