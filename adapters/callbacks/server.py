"""The callback server: links, and the channels that providers call back."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from reach_fabric.adapters.callbacks.routes import build_app
from reach_fabric.adapters.serving import serving
from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.delivery.upkeep import channels_among
from reach_fabric.fabric.replies.answering import results_of
from reach_fabric.fabric.session import Session

_MOST_CONNECTIONS = 1000


@asynccontextmanager
async def serve_callbacks(session: Session, hosted: Iterable[Agent[Any, Any]]) -> AsyncIterator[None]:
    """Serve links and the channels among `hosted`, if the app has a `public_url`.

    The release before this one may hold the port for a while, so entering does not wait for it.
    """
    where, agents = session.settings.callbacks, list(hosted)
    if not where.public_url:
        yield
        return
    async with AsyncExitStack() as stack:
        channels = {}
        for name, adapter, settings in channels_among(agents):
            if adapter.defines("verify"):
                channels[name] = adapter(name, settings)
                stack.push_async_callback(channels[name].aclose)
        app = build_app(session, channels, results_of(agents))
        async with serving(app, "callbacks", where.host, where.port, _MOST_CONNECTIONS):
            yield
