"""Trains and exports one model version from a log."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from slatewise.arrays import Array, Floats, sigmoid
from slatewise.errors import SlatewiseError
from slatewise.events.log import Log
from slatewise.features.layout import Feature
from slatewise.features.store import Store
from slatewise.learning.blend import fit_blend
from slatewise.learning.checkpoint import Checkpoints
from slatewise.progress import tracked
from slatewise.ranking.context import ContextModel, fit_context
from slatewise.ranking.dpwn import Dpwn
from slatewise.ranking.ranker import scorer_for, with_model_logit
from slatewise.replay.episodes import Episode, episodes
from slatewise.replay.walk import Walk
from slatewise.scoring.bundle import ENTITIES, Bundle, Manifest
from slatewise.scoring.model import Scorer
from slatewise.scoring.own import Own, correction
from slatewise.scoring.versions import Versions
from slatewise.settings import Settings
from slatewise_models import fitting
from slatewise_models.examples import Collector, Examples, most_slots
from slatewise_models.export import export
from slatewise_models.gate import HeldOut, objection
from slatewise_models.linear import fit_linear
from slatewise_models.offline import offline_predictor
from slatewise_models.survey import Survey
from slatewise_models.trial import prm_earns_its_cost


@dataclass
class Trained:
    version: int
    manifest: Manifest
    lists: int
    list_effects: list[str]
    objection: str | None
    """Why it was not promoted."""


def train(
    settings: Settings, log: Log, until: float | None = None, seed: int = 0, *, force: bool = False
) -> Trained:
    """Learn from the events before `until`. With `force`, promote the result whatever the gate says."""
    keras.utils.set_random_seed(seed)
    tf.config.experimental.enable_op_determinism()
    return _Training(settings, log, until, seed).run(force)


class _Training:
    def __init__(self, settings: Settings, log: Log, until: float | None, seed: int) -> None:
        self._settings, self._log, self._until, self._seed = settings, log, until, seed
        self._store, self._versions = Store(settings.features), Versions(settings.model)
        self._rng = np.random.default_rng(seed)
        self._features = self._store.schema(settings.model.own)
        # Taking traffic as even is near enough for the size of a sample.
        share = 1 if until is None else np.clip((until - log.start) / (log.end - log.start + 1e-9), 0, 1)
        surveyed = self._episodes(self._features, "Surveying the log")
        self._survey = Survey(settings, surveyed, int(share * log.requests))

    def run(self, force: bool) -> Trained:
        encoding, survey = self._survey.encoding(self._features), self._survey
        manifest = Manifest(
            trained_at=time.time(),
            until=self._until,
            last_request=survey.last_request,
            seed=self._seed,
            features={entity: list(getattr(encoding, entity).layout.features) for entity in ENTITIES},
            has_depth=survey.has_depth,
            mean_next=survey.mean_next,
        )
        bundle = Bundle(manifest, encoding, {})
        with tempfile.TemporaryDirectory() as exported:
            fit = self._fit_on_own if self._settings.model.own else self._fit_networks
            examples, walk = fit(bundle, Path(exported))
            clicks, onward = _held_out(bundle, examples)
            manifest.held_out = clicks.figures() | {
                f"next_{name}": value for name, value in onward.figures().items()
            }
            bundle.save(Path(exported))
            del examples
            reason = None if force else self._objection(clicks)
            if reason is None:
                self._warm_start(walk)
            version = self._versions.add(Path(exported), promote=reason is None)
        effects = ContextModel(**bundle.part("context")).features(encoding.item.layout)
        return Trained(version, manifest, survey.requests, effects, reason)

    def _fit_networks(self, bundle: Bundle, exported: Path) -> tuple[Examples, Walk]:
        examples, walk = self._collect(bundle)
        _require_features(bundle, examples)
        attribute_codes = self._survey.attribute_codes
        scoring = fitting.fit_scoring(examples, bundle.encoding, attribute_codes, self._rng)
        examples.rows["logits"], examples.rows["pv"] = fitting.score_rows(scoring, examples)
        if not bundle.manifest.has_depth:
            examples.rows["logits"][:, 1] = np.log(
                bundle.manifest.mean_next / (1 - bundle.manifest.mean_next)
            )
        logits, context = self._fit_judge(bundle, examples)
        prm = fitting.fit_prm(examples, attribute_codes, context, logits, self._rng)
        bundle.manifest.prm_proposes = prm_earns_its_cost(bundle, examples, logits, prm)
        sample = fitting.prm_inputs(examples, logits, np.zeros((1, 10), np.int32))
        export(exported, self._settings.model.name, scoring, prm, sample)
        return examples, walk

    def _fit_on_own(self, bundle: Bundle, exported: Path) -> tuple[Examples, Walk]:
        """Their model cannot read the streaming features, so a linear model corrects it."""
        with offline_predictor(self._settings, []) as predictor:
            scorer = scorer_for(self._settings.model, bundle, predictor)
            examples, walk = self._collect(bundle, scorer)
        _require_features(bundle, examples)
        assert isinstance(scorer, Own)
        bundle.manifest.own_version = scorer.version
        linear = fit_linear(examples, bundle.encoding.item.layout, examples.rows["logits"], self._rng)
        weights = linear.weights / linear.spreads[:, None]
        bundle.add("linear", {"weights": weights, "bias": linear.bias - linear.means @ weights})
        examples.rows["logits"] += correction(bundle, examples.rows["item_values"])
        self._fit_judge(bundle, examples)
        return examples, walk

    def _fit_judge(self, bundle: Bundle, examples: Examples) -> tuple[Floats, ContextModel]:
        """The context model, then the blend, then DPWN, each on what those before it leave."""
        if "pv" in self._settings.ranking.without:
            examples.rows["pv"] *= 0
        items, own = (
            (examples.item_values, examples.item_tokens, examples.lists),
            examples.rows["logits"][examples.lists],
        )
        context = fit_context(bundle.encoding.item.layout, *items, own, examples.labels)
        bundle.add("context", vars(context))
        placed, _ = context.in_context(*items, examples.lists >= 0, own)
        known = examples.labels.known[..., 0]
        weighed = with_model_logit(
            examples.rows["blend_signals"][examples.lists[known]], own[known, 0], bundle
        )
        clicked = examples.labels.outcome[known, 0]
        bundle.add("blend", {"weights": fit_blend(placed[known, 0], weighed, np.nonzero(known)[1], clicked)})
        logits = _blended(bundle, examples)
        bundle.add(
            "dpwn",
            fitting.fit_dpwn(examples, fitting.dpwn_inputs(examples, context, logits), self._rng).arrays(),
        )
        return logits, context

    def _objection(self, new: HeldOut) -> str | None:
        if self._versions.pointer() is None:
            return None
        old = self._versions.load()
        if (old.manifest.own_version is None) != (self._settings.model.own is None):
            return f"model.own has changed, so it cannot be compared with version {old.version}"
        with offline_predictor(self._settings, [old.version]) as predictor:
            examples, _ = self._collect(old, scorer_for(self._settings.model, old, predictor))
        return objection(new, _held_out(old, examples)[0], old.manifest.held_out.get("skill", 0), old.version)

    def _warm_start(self, walk: Walk) -> None:
        """Only until a learner has run: from then on the streaming features and PRFM are its to write."""
        checkpoints = Checkpoints(self._settings)
        if (saved := checkpoints.load_weights()) and saved[1].epoch:
            return
        self._store.write_counts(*walk.learner.counts.drain())
        users = iter(walk.features.users_with_history())
        while chunk := list(islice(users, 5000)):
            self._store.write_histories({user_id: walk.features.history(user_id) for user_id in chunk})
        checkpoints.save(walk.learner, {})

    def _collect(self, bundle: Bundle, scorer: Scorer | None = None) -> tuple[Examples, Walk]:
        walk = Walk(self._settings, bundle.encoding, self._store.catalog.ttls(), self._seed)
        kept = most_slots(bundle.encoding.item.layout) / self._survey.slots
        skip = int(self._survey.requests * max(0, 1 - kept))
        collector = Collector(walk, bundle, self._settings.ranking, skip, scorer)
        return collector.collect(self._episodes(bundle.manifest.features, "Building training data")), walk

    def _episodes(self, features: dict[str, list[Feature]], description: str) -> Iterator[Episode]:
        events = episodes(self._settings, self._log, self._store.catalog, features, self._until)
        return tracked(events, description)


def _require_features(bundle: Bundle, examples: Examples) -> None:
    if bundle.manifest.features["item"] and not (
        examples.item_tokens[:, 1:].any() or examples.item_values.any()
    ):
        raise SlatewiseError(
            "no listed item had any feature at the time of its request: "
            "are the catalog's times later than the requests, or its ids spelled differently?"
        )


def _blended(bundle: Bundle, examples: Examples) -> Floats:
    logits = examples.rows["logits"].copy()
    logits[:, 0] += (
        with_model_logit(examples.rows["blend_signals"], logits[:, 0], bundle)
        @ bundle.weights["blend/weights"]
    )
    return logits


def _held_out(bundle: Bundle, examples: Examples) -> tuple[HeldOut, HeldOut]:
    """The whole version's predictions, DPWN included: of clicks, and of scrolling on."""
    judged = "pv" in examples.rows  # a team's own model may have moved on from the pv that DPWN knows
    examples.rows.setdefault("pv", np.zeros((len(examples.item_tokens), 0), np.float32))
    inputs = fitting.dpwn_inputs(examples, ContextModel(**bundle.part("context")), _blended(bundle, examples))
    part: dict[str, Array] = {name: column[examples.held_out] for name, column in inputs.items()}
    logits = part.pop("logits")
    chances = sigmoid(logits + Dpwn(bundle.part("dpwn")).correction(**part) if judged else logits)
    outcome, known = (labels[examples.held_out] for labels in examples.labels)
    rates = (examples.labels.outcome.sum(axis=0, where=examples.labels.known) + 0.5) / (
        examples.labels.known.sum(axis=0) + 1
    )

    def head(at: int) -> HeldOut:
        lists, slots = np.nonzero(known[..., at])
        return HeldOut(chances[lists, slots, at], outcome[lists, slots, at], lists, rates[slots, at])

    return head(0), head(1)
