import numpy as np
import pytest

from slatewise.arrays import sigmoid
from slatewise.features.layout import Feature, Layout
from slatewise.ranking.context import Labels, fit_context
from slatewise.ranking.relations import BELOW

LAYOUT = Layout(
    "item", [Feature("kind", "categorical"), Feature("noise", "categorical"), Feature("price", "numeric")]
)


def fitted(fatigue, below=0):
    rng = np.random.default_rng(0)
    tokens, values = (
        rng.integers(1, 6, (500, 3)).astype(np.uint32),
        rng.normal(size=(500, 1)).astype(np.float32),
    )
    lists = rng.integers(500, size=(6000, 6)).astype(np.int32)
    logits, kinds = np.full((*lists.shape, 2), -1, np.float32), tokens[lists, 1]
    same = kinds[:, 1:] == kinds[:, :-1]
    truth = logits[..., 0] - fatigue * np.pad(same, ((0, 0), (1, 0))) + below * np.pad(same, ((0, 0), (0, 1)))
    everywhere = np.ones(lists.shape, bool)
    labels = Labels.of(everywhere, everywhere, rng.random(lists.shape) < sigmoid(truth), has_depth=False)
    return fit_context(LAYOUT, values, tokens, lists, logits, labels), values, tokens, lists, logits


def test_a_planted_effect_is_found_at_its_size_and_noise_is_left_out():
    model, *_ = fitted(0.8)
    assert model.features(LAYOUT) == ["kind"]
    assert model.weights[:, 0] == pytest.approx([-0.8, 0, 0, 0], abs=0.1)
    assert model.weights[BELOW, 0] == 0
    assert fitted(0, below=0.6)[0].weights[:, 0] == pytest.approx([0, 0, 0, 0.6], abs=0.1)
    assert fitted(0)[0].features(LAYOUT) == []


def test_the_searchs_table_of_effects_adds_up_to_the_judges_correction():
    model, values, tokens, lists, logits = fitted(0.8, below=0.6)
    one, size = lists[:1], np.array([6])
    [effects] = model.effects(values, tokens, one, size)
    summed = [
        sum(
            effects[other, slot, BELOW if other > slot else min(slot - other, 3) - 1]
            for other in range(min(slot + 2, 6))
            if other != slot
        )
        for slot in range(6)
    ]
    [corrected] = model.correct(logits[:1], model.related(values, tokens, one, size))
    np.testing.assert_allclose(corrected - logits[0] - model.slot_bias[:6], summed, atol=1e-6)


def test_padding_is_no_neighbour():
    model, values, tokens, lists, _ = fitted(0.8, below=0.6)
    sizes = np.full(len(lists), 4)
    padded, cut = (model.related(values, tokens, each, sizes) for each in (lists, lists[:, :4].copy()))
    np.testing.assert_array_equal(padded[:, :4], cut)


def test_scrolling_on_is_unknown_for_the_last_slot_and_for_slots_not_seen():
    present, seen = np.array([[1, 1, 1], [1, 1, 0]], bool), np.array([[1, 1, 0], [1, 1, 0]], bool)
    labels = Labels.of(present, seen, np.zeros_like(seen), has_depth=True)
    assert labels.known[..., 1].tolist() == [[True, True, False], [True, False, False]]
    assert labels.outcome[0, :2, 1].tolist() == [True, False]
