"""A task as a program in any language writes it, for HTTP and for the Redis stream."""

from collections.abc import Mapping
from typing import Annotated, Any

from opentelemetry import context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.client.sender import Request
from reach_fabric.protocols.envelope import Priority

Text = Annotated[str, Field(min_length=1)]
Moment = Annotated[float | AwareDatetime, Field(description="Seconds from now, or a time with its offset.")]

_traces = TraceContextTextMapPropagator()


class Submission(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    to: Text = Field(
        description="An agent's name, person:ID, channel:NAME, topic:NAME or audience:EXPRESSION."
    )
    payload: Any = None
    key: Text | None = Field(
        default=None, description="Tasks with one address and key run in order, one at a time."
    )
    idempotency_key: Text | None = None
    priority: Priority | None = None
    delay: Moment | None = None
    deadline: Moment | None = None
    conversation: Text | None = None
    budget: float | None = Field(default=None, ge=0, description="What its tree may spend.")
    progress_to: Text | None = Field(
        default=None, description="A person or a channel that is sent its progress."
    )


def request_for(fabric: Fabric, given: Submission, headers: Mapping[bytes, bytes]) -> Request:
    """It joins the trace that `headers` name, if they name one."""
    options = {name: getattr(given, name) for name in given.model_fields_set - {"to", "payload"}}
    if b"traceparent" not in headers:
        return fabric._request(given.to, given.payload, options)
    carrier = {name: headers.get(name.encode(), b"").decode("latin-1") for name in _traces.fields}
    attached = context.attach(_traces.extract(carrier))
    try:
        return fabric._request(given.to, given.payload, options)
    finally:
        context.detach(attached)
