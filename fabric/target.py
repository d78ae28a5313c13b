"""An address together with the types that it takes and gives."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Generic, TypeVar

from reach_fabric.protocols.address import AUDIENCE, is_for_people
from reach_fabric.protocols.codec import Codec
from reach_fabric.protocols.content import Answer, AnyMessage, Message, Question
from reach_fabric.protocols.delivery import DeliveryRecord

P = TypeVar("P")
R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class Target(Generic[P, R]):
    address: str
    payload: Codec[P]
    result: Codec[R]


@cache
def codec_for(annotation: Any, what: str) -> Codec[Any]:
    return Codec(annotation, what)


def plain_json(what: str) -> Codec[Any]:
    return codec_for(Any, what)


class _MessageCodec(Codec[Message]):
    def schema(self) -> dict[str, Any]:
        """As a model's tool, a channel takes a plain message."""
        return Message.model_json_schema()


@cache
def message_codec() -> Codec[Any]:
    return _MessageCodec(AnyMessage, "the message")


def answer_codec(question: Question[Any]) -> Codec[Any]:
    return _answer_codec(question.value_type)


@lru_cache(maxsize=256)
def _answer_codec(value_type: Any) -> Codec[Any]:
    return Codec(Answer if value_type is None else Answer[value_type], "the answer")


@lru_cache(maxsize=4096)
def target_named(address: str) -> Target[Any, Any]:
    """People, channels and audiences take a `Message`; an agent known only by name has plain JSON."""
    if address.startswith(AUDIENCE):
        from reach_fabric.fabric.audiences.expression import parse
        from reach_fabric.protocols.campaigns import Counts

        stored = AUDIENCE + parse(address.removeprefix(AUDIENCE)).stored
        return Target(stored, message_codec(), codec_for(Counts, "the counts"))
    if is_for_people(address):
        return Target(address, message_codec(), codec_for(DeliveryRecord, "the delivery record"))
    return Target(address, plain_json("the payload"), plain_json("the result"))
