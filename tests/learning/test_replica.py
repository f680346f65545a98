import msgspec
import numpy as np
import pytest

from slatewise.learning.checkpoint import Checkpoints
from slatewise.learning.replica import Replica
from slatewise.learning.updates import decode_delta, encode_delta
from tests.learning.lists import scores, small_settings, traffic, weights_of


@pytest.fixture
def settings(tmp_path):
    return small_settings(tmp_path)


def start_learner(settings):
    learner, _ = Checkpoints(settings).take_over()
    Checkpoints(settings).save(learner, {"prfm-updates:0": 7})
    return learner


def start_replica(settings):
    replica = Replica(settings)
    replica.load()
    return replica


def publish(learner, seed, count=100):
    learner.learn(traffic(count, seed=seed, items=3000))
    return learner.updates()


def follow(replica, updates):
    for update in updates:
        replica.apply(update)


def assert_mirrors(replica, learner):
    assert replica.version == learner.version
    assert weights_of(replica) == weights_of(learner)


def test_replica_mirrors_the_learner_through_evictions_and_erasure(settings):
    learner, replica = start_learner(settings), Replica(settings)
    assert replica.load() == {"prfm-updates:0": 7}
    for seed, count in enumerate([100, 600, 1, 100]):
        follow(replica, publish(learner, seed, count))
        assert_mirrors(replica, learner)
    learner.erase_user("user3")
    follow(replica, learner.updates())
    assert_mirrors(replica, learner)
    assert replica.blend.weights(1) is not None
    assert learner.updates() == []


def test_many_changes_are_split_into_deltas_under_900_kb(tmp_path):
    settings = small_settings(tmp_path, factors=1024)
    learner, replica = start_learner(settings), start_replica(settings)
    updates = publish(learner, 0, 200)
    follow(replica, updates)
    assert len(updates) > 2
    assert max(map(len, updates)) < 900_000
    assert_mirrors(replica, learner)


def test_repeated_deltas_change_nothing(settings):
    learner, replica = start_learner(settings), start_replica(settings)
    first, second = publish(learner, 0), publish(learner, 1)
    follow(replica, first + first + second + first)
    assert_mirrors(replica, learner)


def test_replica_with_no_checkpoint_scores_zero_until_a_learner_appears(settings):
    replica = Replica(settings)
    assert replica.load() == {}
    assert not scores(replica, range(5)).any()
    learner = start_learner(settings)
    follow(replica, publish(learner, 0))
    assert_mirrors(replica, learner)


def test_checkpoint_between_two_publications_joins_up_with_the_next_delta(settings):
    learner = start_learner(settings)
    learner.learn(traffic(50))
    Checkpoints(settings).save(learner, {})
    replica = start_replica(settings)
    follow(replica, publish(learner, 1))
    assert_mirrors(replica, learner)


def test_what_a_crashed_learner_published_past_its_checkpoint_is_undone(settings):
    crashed, replica = start_learner(settings), start_replica(settings)
    follow(replica, publish(crashed, 0))
    Checkpoints(settings).save(crashed, {})
    follow(replica, publish(crashed, 1))
    successor = start_learner(settings)
    follow(replica, successor.updates())
    assert_mirrors(replica, successor)
    assert weights_of(replica) != weights_of(crashed)


def test_deposed_learner_that_goes_on_publishing_is_ignored(settings):
    deposed, replica = start_learner(settings), start_replica(settings)
    current = start_learner(settings)
    for seed in range(3):
        follow(replica, publish(deposed, seed) + publish(current, 10 + seed) + publish(deposed, 20 + seed))
        assert_mirrors(replica, current)


def test_deposed_learner_whose_save_lands_late_is_ignored(settings, tmp_path):
    deposed = start_learner(settings)
    publish(deposed, 0)
    Checkpoints(settings).save(deposed, {})
    late = max(tmp_path.rglob("*.npz"))
    content = late.read_bytes()
    late.unlink()
    current = start_learner(settings)
    late.with_stem(f"{deposed.epoch:012d}-{99:010d}").write_bytes(content)
    assert_mirrors(start_replica(settings), current)


def altered(**fields):
    def alter(update):
        delta = decode_delta(update)
        changes = {name: change(getattr(delta, name)) for name, change in fields.items()}
        return encode_delta(msgspec.structs.replace(delta, **changes))

    return alter


@pytest.mark.parametrize(
    "spoil",
    [
        lambda update: b"",
        lambda update: update[:-1],
        lambda update: update[:500] + bytes([update[500] ^ 1]) + update[501:],
        altered(weights=lambda old: np.float32("nan").tobytes() + old[4:]),
        altered(blend=lambda old: {1: [np.inf, 0.0]}),
        altered(rows=lambda old: np.int32(1024).tobytes() + old[4:]),
        altered(keys=lambda old: old[8:]),
        altered(format=lambda old: old + 1),
    ],
)
def test_bad_delta_is_refused_and_the_next_checkpoint_bridges_the_gap(settings, spoil, caplog):
    learner, replica = start_learner(settings), start_replica(settings)
    follow(replica, publish(learner, 0))
    good = weights_of(replica)
    follow(replica, [spoil(update) for update in publish(learner, 1)] + publish(learner, 2))
    assert weights_of(replica) == good
    assert "an update cannot be used" in caplog.text

    saved_earlier = publish(learner, 3)
    Checkpoints(settings).save(learner, {})
    follow(replica, saved_earlier + publish(learner, 4))
    assert_mirrors(replica, learner)


def test_deltas_that_came_before_their_checkpoint_showed_are_not_lost(settings, tmp_path):
    replica, learner = start_replica(settings), start_learner(settings)
    (tmp_path / "prfm").rename(tmp_path / "hidden")
    follow(replica, publish(learner, 0) + publish(learner, 1))
    assert replica.version == "0.0"
    (tmp_path / "hidden").rename(tmp_path / "prfm")
    follow(replica, publish(learner, 2))
    assert_mirrors(replica, learner)


def test_replica_keeps_its_weights_when_no_checkpoint_can_be_read(settings, tmp_path):
    first, replica = start_learner(settings), start_replica(settings)
    follow(replica, publish(first, 0))
    second = start_learner(settings)
    for file in tmp_path.rglob("*.npz"):
        file.write_bytes(b"damaged")
    follow(replica, publish(second, 1))
    assert_mirrors(replica, first)


def test_replica_follows_a_learner_with_other_factors_and_capacity(settings, tmp_path):
    first, replica = start_learner(settings), start_replica(settings)
    follow(replica, publish(first, 0))
    Checkpoints(settings).save(first, {})
    second = start_learner(small_settings(tmp_path, factors=5, capacity=4096))
    follow(replica, publish(second, 1, 600))
    assert len(replica.prfm.table) > 1024
    assert_mirrors(replica, second)
