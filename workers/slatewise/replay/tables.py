"""A report in words and tables, which the terminal and the HTML page both show."""

from collections.abc import Sequence
from typing import NamedTuple

from slatewise.replay.intervals import Estimate
from slatewise.replay.ledger import LOGGED
from slatewise.replay.report import Report, Score


class Cell(NamedTuple):
    text: str
    detail: str = ""
    sign: int = 0
    """1 or -1 if the detail is a difference whose interval leaves out 0."""


class Table(NamedTuple):
    title: str
    note: str
    header: list[str]
    rows: list[list[Cell]]
    trusted: bool = False


def title(figure: str, k: int) -> str:
    return {
        "ndcg": f"NDCG@{k}",
        "precision": f"Precision@{k}",
        "map": "MAP",
        "hit_map": f"Hit-MAP@{k}",
        "model_clicks": "Expected clicks",
        "model_depth": "Expected depth",
        "ips": "IPS clicks",
        "snips": "SNIPS clicks",
    }[figure]


def verdict(report: Report) -> str:
    figure = report.trust.figure
    return f"For this log, trust: {title(figure, report.k)}." if figure else "No figure can be trusted here."


def warnings(report: Report) -> list[str]:
    found = [f"Regression: {regression}." for regression in report.regressions]
    if report.lists_trained_on:
        found.append(
            f"The model was trained on {report.lists_trained_on:,} of these {report.lists:,} requests, "
            "unless it learned from another log. The figures then flatter it: train with --until, and replay "
            "what follows."
        )
    return found


def tables(report: Report) -> list[Table]:
    """Those that have rows, the trusted figure's first."""
    makers = (_logged_clicks, _model, _off_policy, _slices, _arms, _variety, _calibration)
    made = [table for make in makers if (table := make(report)).rows]
    return _head_to_head(report) + sorted(made, key=lambda table: not table.trusted)


def _head_to_head(report: Report) -> list[Table]:
    figure = report.trust.figure
    if not figure:
        return []
    rivals = list(dict.fromkeys(report.rivals.values()))
    rows = []
    for policy, scores in report.scores.items():
        score, rival = scores[figure], report.rivals.get(policy)
        gaps = [score.vs_logged, *(score.vs_rival if name == rival else None for name in rivals)]
        rows.append([Cell(policy), _interval(score), *map(_difference, gaps)])
    header = ["", title(figure, report.k), *(f"Against {name}" for name in (LOGGED, *rivals))]
    note = (
        f"Means over {'users' if report.per_user else 'lists'}, with 95% intervals. Differences are paired."
    )
    return [Table("Head to head", note, header, rows, trusted=True)]


def _logged_clicks(report: Report) -> Table:
    note = (
        f"Over the {report.lists - report.lists_without_click:,} lists with a click; "
        f"{report.lists_without_click:,} had none. Hit-MAP is the textbook's MAP: it divides by the hits in "
        f"the top {report.k}, and counts a list with no click as 0."
    )
    return _scores(report, "Ranking the logged clicks", note, ["ndcg", "precision", "map", "hit_map"])


def _model(report: Report) -> Table:
    note = ""
    if fit := report.click_model:
        scores = (
            "weighs the ranker's scores as one input"
            if fit.leans_on_ranker
            else "never sees the ranker's scores"
        )
        note = (
            f"Per list, from a click-and-reach model fitted on {fit.lists:,} replayed lists. Each is "
            f"judged by a fit to other users. The model {scores}. Its log loss is {fit.log_loss:.4f}, "
            f"against {fit.baseline_log_loss:.4f} for one constant rate."
        )
    return _scores(report, "Under a separate click model", note, ["model_clicks", "model_depth"])


def _off_policy(report: Report) -> Table:
    note = (
        "Clicks per list, weighted slot by slot by the inverse of the logged propensity. This cannot see "
        "scrolling or neighbours. Support well under 1 means that the log seldom shows what a strategy would."
    )
    table = _scores(report, "Off-policy estimates", note, ["ips", "snips"])
    table.header.extend(["Effective slots", "Support"])
    for row, weighting in zip(table.rows, report.weighting.values(), strict=True):
        row += [Cell(f"{weighting.effective_slots:,.0f}"), Cell(f"{weighting.support:.2f}")]
    return table


def _slices(report: Report) -> Table:
    figure, slices = report.trust.figure or "ndcg", report.slices
    rows = [[Cell(p), *(_score(part.scores[p][figure]) for part in slices.values())] for p in report.scores]
    rows.append([Cell("lists"), *(Cell(f"{part.lists:,}") for part in slices.values())])
    note = "New means in no list before the replay began."
    return Table(f"{title(figure, report.k)} by slice", note, ["", *map(str.capitalize, slices)], rows)


def _arms(report: Report) -> Table:
    rows = [
        [
            Cell(name),
            Cell(f"{a.lists:,}"),
            _interval(a.clicks),
            _difference(a.clicks_vs_control),
            _interval(a.depth),
        ]
        for name, a in report.arms.items()
    ]
    header = ["", "Lists", "Clicks", "Against control", "Depth"]
    return Table("Observed, by arm", "What users really did, per list. No model is involved.", header, rows)


def _variety(report: Report) -> Table:
    rows = [
        [
            Cell(policy),
            Cell(f"{variety.items:,}"),
            Cell(f"{variety.coverage:.1%}"),
            Cell(_number(variety.diversity)),
            Cell(f"{variety.new_item_share:.1%}"),
        ]
        for policy, variety in report.variety.items()
    ]
    note = (
        "Coverage is the share of all candidate items that were ever listed. Diversity is 1 minus the mean "
        "cosine between the categorical features of two items in a list."
    )
    return Table("Coverage and diversity", note, ["", "Items", "Coverage", "Diversity", "New items"], rows)


def _calibration(report: Report) -> Table:
    rows = [
        [
            Cell(name),
            Cell(f"{c.slots:,}"),
            *(Cell(f"{x:.4f}") for x in (c.predicted, c.observed, c.error, c.log_loss)),
        ]
        for name, c in report.calibration.items()
    ]
    note = "The ranker's chances on seen slots, before any effect of the slot or the neighbours."
    return Table("Calibration", note, ["", "Slots", "Predicted", "Observed", "Mean gap", "Log loss"], rows)


def _scores(report: Report, heading: str, note: str, figures: Sequence[str]) -> Table:
    rows = [
        [Cell(policy), *(_score(scores[figure]) for figure in figures)]
        for policy, scores in report.scores.items()
        if figures[0] in scores
    ]
    header = ["", *(title(figure, report.k) for figure in figures)]
    return Table(heading, note, header, rows, trusted=report.trust.figure in figures)


def _score(score: Score) -> Cell:
    return _difference(score.vs_logged)._replace(text=_number(score.value))


def _interval(estimate: Estimate) -> Cell:
    return Cell(_number(estimate.value) + _margin(estimate))


def _difference(gap: Estimate | None) -> Cell:
    if gap is None or gap.value is None:
        return Cell("")
    sign = 0 if gap.low is None or gap.high is None else (gap.low > 0) - (gap.high < 0)
    return Cell("", f"{gap.value:+.3f}{_margin(gap)}", sign)


def _margin(estimate: Estimate) -> str:
    return (
        "" if estimate.high is None or estimate.value is None else f" ±{estimate.high - estimate.value:.3f}"
    )


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"
