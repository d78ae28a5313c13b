"""An address together with the types that it takes and gives."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Generic, TypeVar

from reach_fabric.protocols.address import is_for_people
from reach_fabric.protocols.codec import Codec
from reach_fabric.protocols.content import DeliveryRecord, Message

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


@lru_cache(maxsize=4096)
def target_named(address: str) -> Target[Any, Any]:
    """People and channels take a `Message`; an agent known only by name takes and gives plain JSON."""
    if is_for_people(address):
        return Target(
            address, codec_for(Message, "the message"), codec_for(DeliveryRecord, "the delivery record")
        )
    return Target(address, plain_json("the payload"), plain_json("the result"))
