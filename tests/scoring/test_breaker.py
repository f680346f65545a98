import pytest

from slatewise.errors import Unavailable
from slatewise.scoring.breaker import Breaker


class Guarded:
    """A service behind a breaker, on a clock that the test moves."""

    def __init__(self):
        self.now, self.up, self.calls = 0.0, False, 0
        self.breaker = Breaker(pause=1, longest=4, clock=lambda: self.now)

    def call(self, at):
        self.now = at
        try:
            with self.breaker:
                self.calls += 1
                if not self.up:
                    raise Unavailable("down", "no answer")
        except Unavailable as failure:
            return failure
        return None


def test_failure_is_repeated_without_a_call_until_the_pause_ends():
    service = Guarded()
    service.call(at=0)
    service.up = True
    repeated = service.call(at=0.9)
    assert (repeated.reason, str(repeated), service.calls) == ("down", "down: no answer", 1)
    assert [service.call(at=1), service.call(at=1), service.calls] == [None, None, 3]


def test_pause_doubles_up_to_the_longest_and_starts_afresh_after_a_success():
    service, tried = Guarded(), []
    for second in range(23):
        service.up, before = second == 19, service.calls
        service.call(at=second)
        tried += [second] * (service.calls - before)
    assert tried == [0, 1, 3, 7, 11, 15, 19, 20, 21]


def test_only_one_call_tries_after_the_pause():
    service = Guarded()
    service.call(at=0)
    service.now, service.up = 1, True
    with service.breaker:
        assert service.call(at=1).reason == "down"


def test_other_errors_pass_through_and_do_not_open_it():
    service = Guarded()
    with pytest.raises(KeyError), service.breaker:
        raise KeyError
    service.up = True
    assert service.call(at=0) is None
