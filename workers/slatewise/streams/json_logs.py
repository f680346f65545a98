"""A worker's log: one JSON object a line, on stderr."""

import json
import logging

from slatewise.events.times import format_time

_BURST, _PERIOD = 10, 10
"""Lines of one kind that are written in so many seconds. An outage or a bad producer would flood the log."""


class _Lines(logging.StreamHandler):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role
        self._counts: dict[tuple[str, int], int] = {}
        self._period = 0

    def filter(self, record: logging.LogRecord) -> bool:
        if (period := int(record.created // _PERIOD)) != self._period:
            self._period, self._counts = period, {}
        # Faust's services log each start and stop, and a crash several times. Each begins so.
        if record.getMessage().startswith("[^"):
            return False
        kind = record.pathname, record.lineno
        self._counts[kind] = self._counts.get(kind, 0) + 1
        return self._counts[kind] <= _BURST

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": format_time(record.created),
            "level": record.levelname.lower(),
            "worker": self._role,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = logging.Formatter().formatException(record.exc_info)
        return json.dumps(line)


def log_as_json(role: str) -> None:
    logging.basicConfig(level=logging.WARNING, handlers=[_Lines(role)], force=True)
    logging.getLogger("slatewise").setLevel(logging.INFO)
    logging.captureWarnings(True)
