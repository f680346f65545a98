"""A report as one HTML page, with no scripts and nothing to fetch.

Plots are placed in percentages, so they stretch to any width while their text keeps its size.
"""

import math
from collections.abc import Iterable
from datetime import UTC, datetime

import jinja2

from slatewise.replay import tables
from slatewise.replay.intervals import Estimate
from slatewise.replay.ledger import LOGGED
from slatewise.replay.report import Report


class Axis:
    """A scale from 0, or below it, that ends on round numbers."""

    def __init__(self, values: Iterable[float | None]) -> None:
        known = [0.0, *(value for value in values if value is not None)]
        span = max(known) - min(known) or 1
        unit = 10 ** math.floor(math.log10(span / 4))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= span / 4)
        first, last = math.floor(min(known) / step), math.ceil(max(known) / step)
        self.ticks = [round(step * number, 12) for number in range(first, max(last, first + 1) + 1)]

    def x(self, value: float) -> str:
        return f"{100 * self._share(value):.2f}%"

    def y(self, value: float) -> str:
        return f"{100 - 100 * self._share(value):.2f}%"

    def _share(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


def render(report: Report) -> str:
    figure = report.trust.figure or "ndcg"
    strategies = [policy for policy in report.scores if policy != LOGGED]
    gains = {name: report.scores[name][figure].vs_logged for name in strategies}
    curves = {
        name: [part.scores[name][figure].vs_logged for part in report.learning_curve] for name in strategies
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("slatewise.replay"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["moment"] = lambda time: f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}"
    return templates.get_template("report.html").render(
        report=report,
        verdict=tables.verdict(report),
        warnings=tables.warnings(report),
        tables=tables.tables(report),
        figure=tables.title(figure, report.k),
        baseline=report.scores[LOGGED][figure].value,
        gains=gains,
        gain_axis=_axis_for(gains.values()),
        curves=curves,
        curve_axis=_axis_for(point for curve in curves.values() for point in curve),
        calibration_axes={
            name: Axis(max(group.predicted, group.observed) for group in calibration.groups)
            for name, calibration in report.calibration.items()
        },
    )


def _axis_for(estimates: Iterable[Estimate | None]) -> Axis:
    return Axis(end for e in estimates if e for end in (e.low, e.value, e.high))
