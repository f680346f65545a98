"""Judges a new version on held-out lists, beside the version in service."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from slatewise.arrays import Array, Bools, Floats, Ints

_SURE = 3.0  # standard errors
_WORSE_LOSS = 0.005
_WORSE_CALIBRATION = 0.1


@dataclass
class HeldOut:
    """One version's predictions for the seen slots of the held-out lists."""

    chances: Floats
    outcomes: Bools
    lists: Ints
    baseline: Floats
    """What the slot alone predicts."""

    def losses(self, chances: Floats) -> Array:
        """Summed by list, since the slots of one list are not independent."""
        hit = np.clip(np.where(self.outcomes, chances, 1 - chances), 1e-7, 1)
        return np.bincount(np.unique(self.lists, return_inverse=True)[1], -np.log(hit))

    def figures(self) -> dict[str, float]:
        positives, negatives = int(self.outcomes.sum()), int((~self.outcomes).sum())
        if not (positives and negatives):
            return {}
        loss = self.losses(self.chances).sum()
        ranks = rankdata(self.chances)[self.outcomes].sum()
        return {
            "auc": float((ranks - positives * (positives + 1) / 2) / (positives * negatives)),
            "log_loss": float(loss / len(self.chances)),
            "calibration": float(self.chances.sum() / positives),
            "skill": float(1 - loss / self.losses(self.baseline).sum()),
        }


def objection(new: HeldOut, old: HeldOut, old_skill: float, old_version: int) -> str | None:
    """Why the new version is clearly worse, if it is. `old_skill` dates from the old one's training."""
    ours, theirs = new.figures(), old.figures()
    if not ours:
        return "the log is too small to hold out clicks to compare it on"
    excess = new.losses(new.chances) - old.losses(old.chances)
    if _clear(excess) and ours["log_loss"] > theirs["log_loss"] * (1 + _WORSE_LOSS):
        return (
            f"its held-out log loss is {ours['log_loss']:.4f}, "
            f"against {theirs['log_loss']:.4f} for version {old_version}"
        )
    error = abs(np.log(ours["calibration"])) - abs(np.log(theirs["calibration"]))
    if error > max(_WORSE_CALIBRATION, _SURE / np.sqrt(new.outcomes.sum())):
        return (
            f"it predicts {ours['calibration']:.2f} times the held-out clicks, "
            f"against {theirs['calibration']:.2f} for version {old_version}"
        )
    # On a log whose clicks are scrambled the old version looks worse still, so the tests above would pass.
    if _clear(new.losses(new.chances) - (1 - old_skill / 3) * new.losses(new.baseline)) and old_skill > 0.005:
        return (
            f"its held-out log loss is only {ours['skill']:.1%} below that of the slot alone, where version "
            f"{old_version}'s was {old_skill:.1%} below: are this log's clicks and features sound?"
        )
    return None


def _clear(excess: Floats) -> bool:
    return bool(excess.mean() > _SURE * excess.std() / np.sqrt(len(excess)))
