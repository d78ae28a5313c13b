import subprocess
import sys
import textwrap

import pytest
from pydantic import BaseModel, Field

from reach_fabric.protocols.codec import Codec
from reach_fabric.protocols.limits import Limits


class Crossed(BaseModel):
    id: str = Field(alias="_id")
    legacy: str = Field(alias="id")


class OneWay(BaseModel):
    written: int = Field(default=0, serialization_alias="out")
    read: int = Field(default=0, validation_alias="in")


@pytest.mark.parametrize(
    "value", [Crossed(_id="new", id="old"), OneWay.model_validate({"written": 1, "in": 2}), "**********"]
)
def test_a_value_comes_back_as_it_was(value):
    codec = Codec(type(value), "it")
    assert codec.decode(codec.encode(value, Limits())) == value


def test_the_canonical_form_is_the_same_in_every_process():
    source = """
        from pydantic import BaseModel
        from reach_fabric.protocols.codec import Codec

        class Tag(BaseModel, frozen=True):
            name: str

        names = set("abcdefgh")
        tags = {Tag(name=name) for name in names}
        for annotation, value in [(set[str], names), (dict[int, set[str]], {1: names}), (set[Tag], tags)]:
            print(Codec(annotation, "it").canonical(value, "[]"))
    """
    command = [sys.executable, "-c", textwrap.dedent(source)]
    first, second = (subprocess.check_output(command, env={"PYTHONHASHSEED": seed}) for seed in "12")
    assert first == second and first.count(b'"h"') == 3
