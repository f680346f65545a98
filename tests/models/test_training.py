import random
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from slatewise.errors import SlatewiseError, Unavailable
from slatewise.events.log import Log
from slatewise.events.types import Candidates, Interaction
from slatewise.features.workspace import init_workspace
from slatewise.ranking import dpwn
from slatewise.ranking.context import Labels
from slatewise.ranking.reranker import Reranker
from slatewise.scoring.bundle import WEIGHTS
from slatewise.scoring.versions import Versions
from slatewise_models import fitting, networks
from slatewise_models.gate import HeldOut, objection
from slatewise_models.session import LocalModels
from tests.workspaces import train_workspace, write_log


def test_the_workers_dpwn_matches_keras():
    rng = np.random.default_rng(0)
    inputs = {
        "slots": rng.normal(size=(30, 12, 25)).astype(np.float32),
        "user": rng.normal(size=(30, 5)).astype(np.float32),
        "present": np.arange(12) < rng.integers(1, 13, (30, 1)),
    }
    network = networks.Dpwn()
    network(inputs)
    network.set_weights([rng.normal(0, 0.3, weight.shape) for weight in network.get_weights()])
    expected, present = np.asarray(network(inputs)), inputs["present"]
    assert expected[present].std() > 0.3
    np.testing.assert_allclose(
        dpwn.Dpwn(network.arrays()).correction(**inputs)[present], expected[present], atol=1e-4
    )


def test_dpwn_learns_an_effect_that_is_no_sum_over_pairs():
    rng = np.random.default_rng(0)
    marked, present = rng.random((6000, 5)) < 0.3, np.ones((6000, 5), bool)
    any_above = marked.cumsum(axis=1) > marked
    clicked = rng.random(marked.shape) < np.where(any_above, 0.2, 0.5)
    labels = Labels.of(present, present, clicked, has_depth=False)
    examples = SimpleNamespace(lists=marked, labels=labels, held_out=np.arange(6000) < 1000)
    inputs = {"slots": marked[..., None].astype("f4"), "user": np.zeros((6000, 1), "f4"), "present": present}
    network = fitting.fit_dpwn(examples, inputs | {"logits": np.zeros((6000, 5, 2), "f4")}, rng)
    correction = dpwn.Dpwn(network.arrays()).correction(**inputs)[:, -1, 0]
    by_count = [correction[marked[:, :-1].sum(axis=1) == count].mean() for count in range(3)]
    assert by_count == pytest.approx([0, -1.39, -1.39], abs=0.35)


def test_a_version_is_calibrated_and_holds_warm_up_requests_and_no_pickle(trained):
    figures = Versions(trained.settings.model).load().manifest.held_out
    assert figures["auc"] > 0.62
    assert figures["next_auc"] > 0.65
    assert figures["calibration"] == pytest.approx(1, abs=0.1)
    directory = trained.directory / "models" / "slatewise" / "1"
    assert (directory / "assets.extra" / "tf_serving_warmup_requests").stat().st_size
    assert all(array.dtype != object for array in np.load(directory / WEIGHTS, allow_pickle=False).values())


def test_a_version_trained_on_scrambled_clicks_is_not_promoted(trained, tmp_path):
    workspace, rng, seen = trained.copy(tmp_path), random.Random(0), {}

    def scrambled(event):
        if isinstance(event, Interaction) and event.type == "exposure":
            seen[event.request_id] = event.item_ids
        elif isinstance(event, Interaction):
            clicked = rng.choice(list(seen)[-500:])
            return replace(
                event, request_id=clicked, item_ids=[rng.choice(seen[clicked])], time=times[clicked] + 1
            )
        return event

    with Log([trained.log], workspace.settings.table) as log:
        times = {event.request_id: event.time for event in log if isinstance(event, Candidates)}
        broken = write_log(tmp_path / "broken.jsonl", map(scrambled, log))
    result = train_workspace(tmp_path, broken)
    assert "log loss" in result.objection
    assert (result.version, Versions(workspace.settings.model).current()) == (2, 1)
    assert [path.name for path in (tmp_path / "models" / "slatewise").iterdir()] == ["1"]


def test_the_gate_objects_to_a_worse_loss_or_calibration_and_not_to_noise():
    rng = np.random.default_rng(0)
    truth = rng.beta(1, 8, 40_000)
    outcomes = rng.random(len(truth)) < truth

    def version(chances):
        return HeldOut(chances, outcomes, np.arange(len(truth)) // 5, np.full(len(truth), truth.mean()))

    def noisy(deviation):
        return version(np.minimum(truth * rng.lognormal(-(deviation**2) / 2, deviation, len(truth)), 0.99))

    assert objection(noisy(0.1), noisy(0.1), 0.1, 1) is None
    assert "log loss" in objection(noisy(0.6), noisy(0.1), 0.1, 1)
    assert "times the held-out clicks" in objection(version(0.8 * truth), noisy(0.4), 0.1, 1)


def test_a_worker_follows_promotion_and_rollback_and_keeps_the_last_good_version(trained, tmp_path):
    settings = trained.copy(tmp_path).settings
    served, versions, [request] = (
        tmp_path / "models" / "slatewise",
        Versions(settings.model),
        trained.shop().requests(1),
    )
    lacking = set()

    class Server(LocalModels):
        def predict(self, *arguments, version, **options):
            if version in lacking:
                raise Unavailable("model_not_found", "this replica has not loaded it")
            return super().predict(*arguments, version=version, **options)

    reranker = Reranker(settings, Server(served))

    def version_in_use():
        reranker.refresh()
        return reranker.rerank([request])[0].model_version

    assert versions.add(served / "1", promote=True) == version_in_use() == 2
    lacking.add(2)
    assert version_in_use() == 1
    lacking.clear()
    assert versions.roll_back() == version_in_use() == 1
    with pytest.raises(SlatewiseError, match="no earlier version"):
        versions.roll_back()
    assert versions.add(served / "1", promote=True) == 3
    assert sorted(path.name for path in served.iterdir()) == ["1", "3"]
    (served / "3" / WEIGHTS).write_bytes((served / "3" / WEIGHTS).read_bytes()[:-100])
    assert version_in_use() == Reranker(settings, Server(served)).rerank([request])[0].model_version == 1


def test_a_catalog_dated_after_the_requests_is_refused(trained, tmp_path):
    shop = trained.shop()
    late = [replace(event, time=shop.clock + 1e6) for event in shop.catalog()]
    log = write_log(tmp_path / "late.jsonl", [*shop.log(50), *late])
    init_workspace(tmp_path, [log])
    with pytest.raises(SlatewiseError, match="no listed item had any feature at the time of its request"):
        train_workspace(tmp_path, log)


def test_a_log_with_no_click_is_refused(trained, tmp_path):
    trained.copy(tmp_path)
    with pytest.raises(SlatewiseError, match="nothing to learn from: 5 requests, with 0 clicks"):
        train_workspace(tmp_path, write_log(tmp_path / "quiet.jsonl", trained.shop().requests(5)))
