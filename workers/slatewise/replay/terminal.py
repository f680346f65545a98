"""A report in the terminal. Everything is printed as `Text`, so nothing from a log is read as markup."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from slatewise.events.times import format_time
from slatewise.replay import tables
from slatewise.replay.report import Report

_COLOURS = {1: "green", 0: "dim", -1: "red"}


def print_report(report: Report, console: Console) -> None:
    span = f"{format_time(int(report.start))} to {format_time(int(report.end))}"
    console.print(Text(f"Replayed {report.lists:,} lists of {report.users:,} users, {span}.\n"))
    console.print(Text.assemble((tables.verdict(report), "bold"), " ", report.trust.reason, "\n"))
    for table in tables.tables(report):
        grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column, heading in enumerate(table.header):
            grid.add_column(Text(heading), justify="right" if column else "left", overflow="fold")
        for row in table.rows:
            grid.add_row(*map(_text, row))
        console.print(Text(table.title, "bold"), grid, Text(table.note + "\n", "dim"), sep="\n")
    for warning in tables.warnings(report):
        console.print(Text(warning, "bold yellow"))


def plain(text: str) -> Text:
    """With control characters spelled out, so that a terminal does not obey them."""
    return Text("".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text))


def _text(cell: tables.Cell) -> Text:
    parts = plain(cell.text), Text(cell.detail, _COLOURS[cell.sign])
    return Text("\n").join(part for part in parts if part)
