"""The checks that every HTTP channel must pass, against a local stand-in for its provider. Needs pytest."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.suite")

from reach_fabric.testing.contract.stand_in import Accepted, StandIn  # noqa: E402
from reach_fabric.testing.contract.suite import ChannelContract  # noqa: E402
from reach_fabric.testing.contract.wire import Request, Response  # noqa: E402

__all__ = ["Accepted", "ChannelContract", "Request", "Response", "StandIn"]
