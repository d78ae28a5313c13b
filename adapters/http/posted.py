"""Reading the fields of a callback."""

from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from reach_fabric.protocols.wording import explain


class Posted(BaseModel):
    # An id is often a number.
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    @classmethod
    def read(cls, fields: object) -> Self:
        """Raises `ValueError`, which names the field but not what a person wrote in it."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise ValueError(explain(error)) from None
