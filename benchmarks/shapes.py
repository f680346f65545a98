"""The rerank core's CPU for a list, from bytes to bytes: by stage, size, encoding, history and rules."""

import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from prometheus_client import REGISTRY

from benchmarks.load import cpu_of
from benchmarks.workspaces import command, with_keys, write_log
from slatewise.events.codec import Codec
from slatewise.events.types import Candidates, Rules, Spacing
from slatewise.features.workspace import init_workspace
from slatewise.ranking.reranker import Reranker
from slatewise.sandbox import services
from slatewise.sandbox.simulator import Shop, ShopConfig

# Few users, so that their histories are full. The pipeline benchmark has many, and theirs are short.
CONFIG = ShopConfig(items=20_000, users=500, candidates=100, zipf=1.0, features=13)
SHAPES = ((10, 4), (100, 10), (500, 50), (2000, 10), (2000, 200))
STAGES = ("features", "score", "choose")


def run():
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        directory, shop = Path(name), Shop(CONFIG, seed=12)
        redis = stack.enter_context(services.redis(directory / "redis"))
        log = write_log(directory / "log.jsonl", shop.catalog(), shop.log(15_000))
        settings = init_workspace(directory, [log], {"features": {"redis": redis.address, "max_age": 3600}})
        command(directory, "train", log)
        models = stack.enter_context(services.model_server(directory / "models" / "slatewise", "slatewise"))
        reranker = Reranker(with_keys(settings, "model", server=models.address))
        reranker.warm_up()

        def cost(requests, encoding="json", batch=256):
            return _cost(reranker, {"models": [models], "redis": [redis]}, requests, Codec(encoding), batch)

        figures = {}
        for candidates, slots in SHAPES:
            count = 400_000 // max(candidates, slots**2 // 10, 100)
            requests = Shop(replace(CONFIG, candidates=candidates, list_size=slots), seed=12).requests(count)
            figures[f"{slots} of {candidates}"] = {
                name: cost(requests, name) for name in ("json", "protobuf")
            }
        requests = shop.requests(4000)
        figures["one at a time"] = cost(requests[:500], batch=1)
        for request in requests:
            request.user_id = f"new-{request.user_id}"
        figures["no history"] = cost(requests)
        requests = shop.requests(4000)
        plain = cost(requests)["worker"]
        for request in requests:
            spacing, last = [Spacing(attribute="category", at_most=2, within=4)], request.item_ids[-1]
            request.rules = Rules(
                pins={last: 3}, exclude=request.item_ids[:3], spacing=spacing, hold_back=600
            )
            request.rules.boosts = {request.item_ids[20]: 1.5}
        figures["all five rules, against none"] = round(cost(requests)["worker"] / plain, 3)
        return figures


def _cost(reranker, servers, requests, codec, batch):
    """Microseconds for a list, at best of three. Stages are wall time: `score` includes the server."""
    records = [codec.encode(request) for request in requests]

    def clocks():
        stages = {s: REGISTRY.get_sample_value("slatewise_stage_seconds_sum", {"stage": s}) for s in STAGES}
        return {"worker": time.process_time(), **cpu_of(servers), **stages}

    def one_pass():
        before = clocks()
        for start in range(0, len(records), batch):
            decoded = [codec.decode(Candidates, record, 0) for record in records[start : start + batch]]
            for answer, served in reranker.answer(decoded):
                assert not answer.degraded
                codec.encode(answer), codec.encode(served)
        return {name: round((now - before[name]) / len(records) * 1e6) for name, now in clocks().items()}

    return min((one_pass() for _ in range(3)), key=lambda figures: figures["worker"])
