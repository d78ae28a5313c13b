"""A handler's question to whoever sent the root of its tree."""

from typing import TYPE_CHECKING, Any

import pydantic_core

from reach_fabric.fabric.client.views import result_of
from reach_fabric.fabric.target import answer_codec, plain_json
from reach_fabric.protocols.content import Answer, Question
from reach_fabric.protocols.envelope import Envelope, Terms
from reach_fabric.protocols.errors import Cause, Rejected, TaskFailed
from reach_fabric.protocols.options import check_text, milliseconds

if TYPE_CHECKING:
    from reach_fabric.fabric.host.attempt import Attempt

_ADDRESS = "signal:caller"


async def ask_caller(attempt: "Attempt", question: Question[Any], idempotency_key: str | None) -> Answer[Any]:
    journal, limits = attempt.open_journal(), attempt.session.limits
    if question.template or question.attachments:
        raise Rejected("a question to a caller has words of its own, and no template or attachments")
    if idempotency_key is not None:
        check_text("idempotency_key", idempotency_key, limits)
    text = "\n\n".join(filter(None, (question.title, question.plain)))
    wanted = {"choices": list(question.choices), "schema": question.schema}
    # Dumped together, so that the limit of a payload covers the text too.
    whole = plain_json("the question").dump([text, wanted], limits)
    terms = Terms(delay=milliseconds("expires", question.expires)[0])
    envelope = Envelope(
        "signal", to=_ADDRESS, body=pydantic_core.to_json(wanted).decode(), text=text, terms=terms
    )
    journal.name(envelope, whole.encode(), idempotency_key)
    outcome = await journal.ask(envelope)
    if outcome.body is None and not outcome.causes:
        raise TaskFailed(
            [Cause(envelope.id, "its caller", "expired", "the question was not answered in time")]
        )
    answer: Answer[Any] = result_of(outcome, answer_codec(question))
    return answer
