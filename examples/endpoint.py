"""Which model the examples talk to: the one that the environment names, or else the stand-in."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from examples.stand_in import stand_in


def model_name() -> str:
    return os.environ["OPENAI_MODEL"]


@contextmanager
def model_endpoint(streams_to_cut: int = 0) -> Iterator[None]:
    """Enter it before `app.run()`: local actors take their environment from this process as Ray starts."""
    if os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_KEY"):
        if not os.environ.get("OPENAI_MODEL"):
            sys.exit("Set OPENAI_MODEL to the name of a model at your endpoint.")
        # The client insists on a key, even for a server that has none.
        with mock.patch.dict(os.environ, OPENAI_API_KEY=os.environ.get("OPENAI_API_KEY") or "none"):
            yield
        return
    print("Using a stand-in, which is not a model. For a real one, see docs/recipes.md.", file=sys.stderr)
    with (
        stand_in(streams_to_cut) as url,
        mock.patch.dict(os.environ, OPENAI_BASE_URL=url, OPENAI_API_KEY="none", OPENAI_MODEL="stand-in"),
    ):
        yield
