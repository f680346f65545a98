"""The findings of a replay. `Report` is also the schema of the JSON output."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from msgspec import Struct

from slatewise.arrays import Bools, Ints
from slatewise.errors import SlatewiseError
from slatewise.replay import trust
from slatewise.replay.click_model import Fit, Judgement, judge
from slatewise.replay.intervals import Estimate, Figure, Measure
from slatewise.replay.ledger import LOGGED, Example, Ledger
from slatewise.replay.off_policy import effective_size
from slatewise.replay.tallies import Calibration
from slatewise.settings import CONTROL

_PERIODS = 8


class Score(Estimate):
    """A figure for one policy, with its paired differences."""

    vs_logged: Estimate | None = None
    vs_rival: Estimate | None = None


Scores = dict[str, dict[str, Score]]
"""By policy, then by figure."""


class Variety(Struct):
    items: int
    coverage: float
    diversity: float | None
    new_item_share: float


class Weighting(Struct):
    effective_slots: float
    support: float
    """The mean weight. Well under 1, the log seldom or never shows what this policy would."""


class Slice(Struct):
    lists: int
    start: float
    scores: Scores


class Arm(Struct):
    lists: int
    clicks: Estimate
    depth: Estimate
    clicks_vs_control: Estimate | None


class Report(Struct, kw_only=True):
    format: int = 1
    lists: int
    lists_without_click: int
    lists_trained_on: int
    users: int
    start: float
    end: float
    k: int
    per_user: bool
    trust: trust.Trust
    regressions: list[str]
    scores: Scores
    rivals: dict[str, str]
    """What each `vs_rival` is against: the same strategy at the first version, or else the first strategy."""
    click_model: Fit | None
    weighting: dict[str, Weighting]
    calibration: dict[str, Calibration]
    variety: dict[str, Variety]
    slices: dict[str, Slice]
    learning_curve: list[Slice]
    arms: dict[str, Arm]
    examples: list[Example]


def build_report(ledger: Ledger, trained_until: float = -np.inf) -> Report:
    """Requests up to `trained_until` are taken to be among those that the model learned from."""
    if not ledger.count:
        raise SlatewiseError("the log has no request with a shown list in the time to replay: check --from")
    lists, options = ledger.lists, ledger.options
    times, everything = lists["time"], np.ones(ledger.count, bool)
    trained_on = times <= trained_until
    users_leave = bool(lists["left"].mean() > 0.02)
    versions = {policy.partition("@")[2] for policy in ledger.policies[1:]}
    # A judge that leans on a ranker's scores would side with that version, and with what it memorised.
    lean = len(versions) == 1 and not trained_on.any()
    users, sample = np.unique(lists["user"], return_inverse=True)[1], ledger.sample.lists
    judgement = judge(sample, users[sample.rows], has_depth=users_leave, lean=lean)
    scorer, weighting = _Scorer(ledger, users, judgement), _weighting(ledger)
    trusted = trust.choose(
        trust.Evidence(
            has_clicks=bool(lists["clicks"].any()),
            users_leave=users_leave,
            all_shown=bool(lists["all_shown"].mean() > 0.9),
            shuffled=options.shuffled,
            weights_suffice=bool(weighting)
            and all(w.effective_slots >= trust.ENOUGH_SLOTS and w.support > 0.9 for w in weighting.values()),
            modelled=judgement is not None,
            list_effects=judgement is not None and judgement.fit.list_effects,
        )
    )
    scores, headline = scorer.scores(list(scorer.figures), everything), trusted.figure or "ndcg"
    slices = {
        "new users": lists["new_user"],
        "known users": ~lists["new_user"],
        "a new item shown": lists["new_item"],
        "known items only": ~lists["new_item"],
    }
    edges = [*np.unique(np.quantile(times, np.arange(_PERIODS) / _PERIODS, method="lower")), np.inf]
    reliability = {"ctr": ledger.click_reliability} | (
        {"next": ledger.next_reliability} if users_leave else {}
    )
    return Report(
        lists=ledger.count,
        lists_without_click=int((lists["clicks"] == 0).sum()),
        lists_trained_on=int(trained_on.sum()),
        users=int(users.max()) + 1,
        start=float(times.min()),
        end=float(times.max()),
        k=options.k,
        per_user=options.per_user,
        trust=trusted,
        regressions=_regressions(scores, trusted.figure, scorer.rivals) if trusted.figure else [],
        scores=scores,
        rivals=scorer.rivals,
        click_model=judgement.fit if judgement else None,
        weighting=weighting,
        calibration={name: found for name, tally in reliability.items() if (found := tally.calibration())},
        variety=_variety(ledger),
        slices={name: scorer.slice(headline, within) for name, within in slices.items() if within.any()},
        learning_curve=[scorer.slice(headline, (a <= times) & (times < b)) for a, b in pairwise(edges)],
        arms=scorer.arms(),
        examples=ledger.examples,
    )


class _Scorer:
    def __init__(self, ledger: Ledger, users: Ints, judgement: Judgement | None) -> None:
        self._ledger, self._users = ledger, users
        self.figures = figures_of(ledger, judgement)
        self.rivals = _rivals(ledger.policies[1:])

    def scores(self, figures: Sequence[str], within: Bools) -> Scores:
        scores: Scores = {policy: {} for policy in self._ledger.policies}
        for name in figures:
            measures = dict(zip(scores, self._measure(self.figures[name], within), strict=True))
            for policy, measure in measures.items():
                own, rival = measure.estimate(), self.rivals.get(policy)
                scores[policy][name] = Score(
                    own.value,
                    own.low,
                    own.high,
                    vs_logged=(measure - measures[LOGGED]).estimate() if policy != LOGGED else None,
                    vs_rival=(measure - measures[rival]).estimate() if rival else None,
                )
        return scores

    def slice(self, figure: str, within: Bools) -> Slice:
        start = float(self._ledger.lists["time"][within].min())
        return Slice(int(within.sum()), start, self.scores([figure], within))

    def arms(self) -> dict[str, Arm]:
        lists, numbers = self._ledger.lists, self._ledger.arms
        observed = Figure(
            np.arange(len(self._users)), np.stack([lists["clicks"], lists["depth"]], 1), np.ones(1)
        )
        members = {name: lists["arm"] == number for name, number in numbers.items() if name is not None}
        measures = {name: self._measure(observed, members[name]) for name in sorted(members)}
        control = measures.get(CONTROL)
        return {
            name: Arm(
                int(members[name].sum()),
                clicks.estimate(),
                depth.estimate(),
                (clicks - control[0]).estimate() if control and name != CONTROL else None,
            )
            for name, (clicks, depth) in measures.items()
        }

    def _measure(self, figure: Figure, within: Bools) -> list[Measure]:
        return figure.measure(self._users, within, self._ledger.options.per_user)


def figures_of(ledger: Ledger, judgement: Judgement | None) -> dict[str, Figure]:
    lists, weighed, one = ledger.lists, ledger.weighed, np.ones(1)
    clicked = np.flatnonzero(lists["clicks"])
    figures = {name: Figure(clicked, lists[name][clicked], one) for name in ("ndcg", "precision", "map")}
    figures["hit_map"] = Figure(np.arange(ledger.count), lists["hit_map"], one)
    if judgement:
        figures |= {"model_clicks": judgement.clicks, "model_depth": judgement.depth}
    if "row" in weighed:
        slots = np.maximum(weighed["slots"].mean(axis=0), 1e-9).astype(np.float32)
        figures["ips"] = Figure(weighed["row"], weighed["clicks"], one)
        figures["snips"] = Figure(weighed["row"], weighed["clicks"], weighed["weight"] / slots)
    return figures


def _rivals(strategies: Sequence[str]) -> dict[str, str]:
    first_version: dict[str, str] = {}
    rivals = {}
    for name in strategies:
        same = first_version.setdefault(name.partition("@")[0], name)
        rivals[name] = strategies[0] if same == name else same
    return {name: rival for name, rival in rivals.items() if name != rival}


def _regressions(scores: Scores, figure: str, rivals: dict[str, str]) -> list[str]:
    """A strategy regresses if it is clearly below the logged order, or below itself at the first version."""
    found = []
    for policy, row in scores.items():
        against = {"the logged order": row[figure].vs_logged}
        if rivals.get(policy, "").partition("@")[0] == policy.partition("@")[0]:
            against[rivals[policy]] = row[figure].vs_rival
        for other, gap in against.items():
            if gap and gap.high is not None and gap.high < 0:
                found.append(f"{policy} is worse than {other}")
    return found


def _weighting(ledger: Ledger) -> dict[str, Weighting]:
    if "row" not in ledger.weighed:
        return {}
    weight, squared, slots = (ledger.weighed[name].T for name in ("weight", "squared_weight", "slots"))
    return {
        policy: Weighting(
            effective_size(weight[at], squared[at]),
            float(weight[at].sum(dtype=float) / max(slots[at].sum(), 1)),
        )
        for at, policy in enumerate(ledger.policies)
    }


def _variety(ledger: Ledger) -> dict[str, Variety]:
    candidates, diversity = max(ledger.candidates.count(), 1), ledger.sample.lists.diversity()
    items = [shown.count() for shown in ledger.shown]
    new_shares = (ledger.new_slots / np.maximum(ledger.slots, 1)).tolist()
    return {
        policy: Variety(items[at], items[at] / candidates, diversity[at], new_shares[at])
        for at, policy in enumerate(ledger.policies)
    }
