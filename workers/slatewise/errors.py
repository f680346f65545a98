"""The failures that Slatewise expects. Each message names its cause and is fit to show to a user."""


class SlatewiseError(Exception):
    """Something that the user can fix. Commands print it without a traceback."""


class BadEvent(SlatewiseError):
    """A record that breaks the event schema or a limit."""


class Unavailable(SlatewiseError):
    """A service failed or missed its deadline. `reason` is stable: it labels answers and metrics."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason = reason
