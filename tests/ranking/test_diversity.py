import numpy as np
import pytest

from slatewise.ranking.diversity import dpp_lists, mmr_lists
from tests.ranking.ruled import Case, constrain


def marginal(similarity, above, item):
    return -similarity[item, above].max(initial=0)


def determinant(similarity, above, item):
    return np.linalg.slogdet(similarity[np.ix_([*above, item], [*above, item])]).logabsdet


@pytest.mark.parametrize(("search", "novelty"), [(mmr_lists, marginal), (dpp_lists, determinant)])
def test_greedy_choice_matches_the_definition(search, novelty):
    rng = np.random.default_rng(0)
    ctr = rng.random((20, 25))
    tokens = rng.choice([0, 1, 2, 3, 2**31, 2**32 - 1], (20, 25, 5)).astype(np.uint32)
    tokens[..., 0] = 100 + np.arange(25)
    for row, found in enumerate(search(ctr, tokens, constrain([Case(25, 8)] * 20), 0.6)):
        sets = [set(item) - {0} for item in tokens[row].tolist()]
        similarity = np.array([[len(a & b) / np.sqrt(len(a) * len(b)) for b in sets] for a in sets])
        relevance, chosen = ctr[row] / ctr[row].max(), []
        for _ in range(8):
            rest = [item for item in range(25) if item not in chosen]
            scores = [0.4 * relevance[item] + 0.6 * novelty(similarity, chosen, item) for item in rest]
            chosen.append(rest[np.argmax(scores)])
        assert found.tolist() == chosen


@pytest.mark.parametrize("search", [mmr_lists, dpp_lists])
@pytest.mark.parametrize(("diversity", "expected"), [(0, [1, 0, 2, 3]), (0.5, [1, 3, 0, 2])])
def test_copies_of_an_item_above_sink_only_when_diversity_counts(search, diversity, expected):
    ctr, tokens = np.array([[0.4, 0.5, 0.4, 0.2]]), np.array([[[7], [7], [7], [0]]], np.uint32)
    assert search(ctr, tokens, constrain([Case(4, 4)]), diversity).tolist() == [expected]
