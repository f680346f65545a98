"""A worker as a Faust app: its stages, timers, web views and shutdown."""

import asyncio
import gc
import logging
import socket
import time
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal

import faust
import uvloop
from aiohttp.web import SockSite
from faust.web.drivers.aiohttp import Web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from slatewise.errors import SlatewiseError
from slatewise.settings import Http, Settings
from slatewise.streams.admin import require_topics
from slatewise.streams.cluster import connect
from slatewise.streams.json_logs import log_as_json
from slatewise.streams.stage import Stage
from slatewise.streams.transport import Broker, Pump

log = logging.getLogger(__name__)

Role = Literal["rerank", "join", "learn"]

_STUCK = 60
"""Seconds for which the event loop may be blocked before `/live` fails."""


def run_worker(role: Role, settings: Settings) -> int:
    """Work until SIGTERM or a failure, and give the exit status."""
    cluster = connect(settings.kafka)
    topic_ids = require_topics(settings, cluster)
    listener = _listen(settings.http)
    log_as_json(role)
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)

    app = _App(f"{settings.kafka.group}-{role}", Broker(cluster, topic_ids), listener)
    app.pumps = [Pump(stage, app.broker) for stage in _stages(role, settings, app)]
    _add_views(app)
    # What exists by now lives as long as the worker, and each full collection would walk it.
    gc.freeze()

    log.info("serving /metrics, /live and /ready on %s:%d", *listener.getsockname()[:2])
    worker = faust.Worker(app, loop=loop, quiet=True, override_logging=False)
    worker.spinner = None
    loop.run_until_complete(_serve(worker))
    if error := worker.crash_reason or app.crash_reason:
        expected = isinstance(error, SlatewiseError)
        log.critical("stopped: %s", error if expected else repr(error), exc_info=None if expected else error)
        return 1
    log.info("stopped")
    return 0


async def _serve(worker: faust.Worker) -> None:
    await worker.start()
    await (worker._signal_stop_future or worker.stop())


def _stages(role: Role, settings: Settings, app: "_App") -> list[Stage]:
    """Each role imports only what it runs."""
    from slatewise.features.store import Store

    if role == "join":
        from slatewise.streams.features import WriteFeatures
        from slatewise.streams.join import JoinWindows
        from slatewise.streams.router import Router

        return [
            Router(settings, app.broker),
            JoinWindows(settings),
            WriteFeatures(settings, Store(settings.features)),
        ]
    if role == "learn":
        from slatewise.streams.learn import Learn

        return [Learn(settings, app.broker, Store(settings.features))]

    from slatewise.ranking.reranker import Reranker
    from slatewise.streams.rerank import FollowWeights, Rerank

    reranker = Reranker(settings)
    reranker.warm_up()

    @app.timer(1, traced=False)
    async def follow_model() -> None:
        await asyncio.to_thread(reranker.refresh)

    weights = FollowWeights(settings, app.broker, reranker.replica)
    return [weights, Rerank(settings, reranker, weights.caught_up)]


def _add_views(app: "_App") -> None:
    beat = time.monotonic()

    @app.timer(1, traced=False)
    async def heartbeat() -> None:
        nonlocal beat
        beat = time.monotonic()

    @app.task(traced=False)
    async def announce() -> None:
        for pump in app.pumps:
            await pump.ready.wait()
        log.info("ready")

    def verdict(view: Any, good: bool) -> Any:
        return view.text("ok\n") if good else view.text("no\n", status=503)

    @app.page("/live")
    async def live(view: Any, request: Any) -> Any:
        return verdict(view, time.monotonic() - beat < _STUCK)

    @app.page("/ready")
    async def ready(view: Any, request: Any) -> Any:
        return verdict(view, all(pump.ready.is_set() for pump in app.pumps))

    @app.page("/metrics")
    async def metrics(view: Any, request: Any) -> Any:
        return view.bytes(generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})


def _listen(http: Http) -> socket.socket:
    family = socket.AF_INET6 if ":" in http.host else socket.AF_INET
    try:
        return socket.create_server((http.host, http.port), family=family)
    except OSError as error:
        raise SlatewiseError(f"http.host and http.port: {error}") from None


class _App(faust.App):
    """Boots our transport in place of Faust's consumer, producer, agents and tables."""

    def __init__(self, name: str, broker: Broker, listener: socket.socket) -> None:
        # On a thread of their own, the probes answer while a batch waits for a dead service.
        super().__init__(name, web_in_thread=True)
        self.broker, self._listener = broker, listener
        self.pumps: list[Pump] = []

    def on_init_dependencies(self) -> Iterable[Any]:
        return [self.web, self.broker, *self.pumps]

    async def on_first_start(self) -> None:
        """Without tables there is no data directory to make."""

    async def on_start(self) -> None:
        self.finalize()

    @cached_property
    def web(self) -> Web:
        return _Web(self, self._listener)


class _Web(Web):
    """Serves only our views, on a socket that is already bound: Faust cannot ask for a free port."""

    default_blueprints = production_blueprints = debug_blueprints = optional_blueprints = ()

    def __init__(self, app: faust.App, listener: socket.socket) -> None:
        super().__init__(app)
        self._listener = listener

    def _create_site(self) -> SockSite:
        return SockSite(self._runner, self._listener)
