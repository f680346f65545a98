"""Which figure can rank strategies on the log at hand."""

from dataclasses import dataclass

from msgspec import Struct

ENOUGH_SLOTS = 10_000
"""The effective sample size below which an off-policy estimate is too noisy to rank by."""


class Trust(Struct):
    figure: str | None
    reason: str


@dataclass(frozen=True)
class Evidence:
    has_clicks: bool
    users_leave: bool
    all_shown: bool
    """Nearly every logged list held all of its candidates."""
    shuffled: bool
    weights_suffice: bool
    """Propensities cover every strategy's lists, with an effective sample of `ENOUGH_SLOTS`."""
    modelled: bool
    list_effects: bool


def choose(log: Evidence) -> Trust:
    if not log.has_clicks:
        return Trust(None, "No replayed list has a click.")
    if log.all_shown and not log.users_leave:
        order = (
            "The logged order was random, so it favours no strategy."
            if log.shuffled
            else "Unless the logged order was random, its top slots drew extra clicks, which favours it."
        )
        return Trust("ndcg", f"Every candidate was shown and counts as seen, so each has a label. {order}")
    if log.weights_suffice and not log.users_leave and not log.list_effects:
        return Trust(
            "snips",
            "Every slot counts as seen, neighbours show no effect on each other, and the logged propensities "
            "cover these lists. NDCG, precision and MAP know nothing of candidates that were never shown.",
        )
    flaw = (
        "Users scroll and leave, so clicks gather on whatever was logged near the top. NDCG, precision and "
        "MAP reward copying that order, and can put the best lists last."
        if log.users_leave
        else "Some candidates were never shown. NDCG, precision and MAP count them as not clicked, which "
        "favours the logged order."
    )
    if not log.modelled:
        return Trust(None, f"{flaw} There are too few clicks to fit a click model in their place.")
    return Trust(
        "model_clicks", f"{flaw} Expected clicks are a model's estimate: confirm a gain by experiment."
    )
