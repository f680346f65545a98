"""Online learning against `--frozen` on the simulator, with and without a shift in item appeal."""

import copy
import tempfile
from pathlib import Path

from benchmarks.simulated import gain, true_clicks
from benchmarks.workspaces import Trial, write_log
from slatewise.events.types import EXPOSURE, Interaction
from slatewise.sandbox.simulator import Shop, ShopConfig

CONFIG, TRAINING, EXPOSURES, DEVIATION, SEED = ShopConfig(items=1000), 40_000, 100, 0.7, 22


def run():
    calm = Shop(CONFIG, SEED)
    earlier = [*calm.catalog(), *calm.log(TRAINING)]
    seen = sum(len(e.item_ids) for e in earlier if isinstance(e, Interaction) and e.type == EXPOSURE)
    later, until, drifting = (
        round(EXPOSURES * CONFIG.items * TRAINING / seen),
        calm.clock + 1e-3,
        copy.deepcopy(calm),
    )
    drifting.drift(DEVIATION)
    with tempfile.TemporaryDirectory() as directory:
        logs = {
            shop: write_log(Path(directory, f"{at}.jsonl"), earlier, shop.log(later))
            for at, shop in enumerate((calm, drifting))
        }
        trial = Trial(Path(directory), logs[calm], until)
        no_streaming = Trial(Path(directory, "no-streaming"), logs[calm], until, without=["streaming"])

        def clicks(shop, trained=trial, **options):
            return true_clicks(shop, trained, ["full"], path=logs[shop], **options)[1]["full"]

        frozen, online = clicks(drifting, frozen=True), clicks(drifting)
        return {
            "later_lists": later,
            "drift": gain(online, frozen),
            "drift_last_quarter": gain(online[-later // 4 :], frozen[-later // 4 :]),
            "drift_streaming_alone": gain(clicks(drifting, settings=trial.without("prfm")), frozen),
            "drift_prfm_alone": gain(
                clicks(drifting, no_streaming), clicks(drifting, no_streaming, frozen=True)
            ),
            "calm": gain(clicks(calm), clicks(calm, frozen=True)),
        }
