import errno
import os

import numpy as np
import pytest

from slatewise.errors import SlatewiseError
from slatewise.features.keys import keys_of
from slatewise.learning import checkpoint
from slatewise.learning.archive import KEPT
from slatewise.learning.checkpoint import Checkpoints
from slatewise.learning.learner import Learner
from tests.learning.lists import activity, feedback, scores, small_settings, traffic, weights_of


def take_in(learner, lists):
    learner.observe([activity(f.served.request_id, f.served.item_ids, f.seen, f.weights) for f in lists])
    learner.learn(lists)
    return learner


def saved(settings, lists):
    learner = take_in(Learner(settings, seed=5), lists)
    Checkpoints(settings).save(learner, {"feedback:0": len(lists)})
    return learner


def files(directory):
    return sorted((directory / "prfm").glob("*.npz"))


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_resumed_learner_ends_exactly_as_an_undisturbed_one(tmp_path, scheme):
    settings = small_settings(f"{scheme}{tmp_path}", max_pairs=3, remembered_lists=500)
    lists, checkpoints = traffic(900, items=5000), Checkpoints(settings)
    assert not checkpoints.exists()
    assert checkpoints.load() is None
    undisturbed = take_in(saved(settings, lists[:450]), lists[450:])
    resumed, offsets = checkpoints.take_over()
    take_in(resumed, lists[400:450])
    take_in(resumed, lists[450:])
    assert offsets == {"feedback:0": 450}
    assert weights_of(resumed) == weights_of(undisturbed)
    assert resumed.counts.arrays()["records"].tobytes() == undisturbed.counts.arrays()["records"].tobytes()


def test_only_the_last_few_are_kept_and_the_newest_is_loaded(tmp_path):
    checkpoints = Checkpoints(small_settings(tmp_path))
    learner, _ = checkpoints.take_over()
    for offset in range(12):
        checkpoints.save(learner, {"feedback:0": offset})
    assert len(files(tmp_path)) == KEPT
    assert checkpoints.load()[1] == {"feedback:0": 11}


def test_damage_anywhere_in_the_newest_never_gives_wrong_weights(tmp_path):
    settings, lists = small_settings(tmp_path), traffic(100)
    by_offset = {count: weights_of(saved(settings, lists[:count])) for count in (50, 100)}
    newest = files(tmp_path)[-1]
    whole, offsets_seen = newest.read_bytes(), set()
    for at in [*range(0, len(whole), 997), *range(len(whole) - 1200, len(whole), 23)]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            newest.write_bytes(damaged)
            learner, offsets = Checkpoints(settings).load()
            assert weights_of(learner) == by_offset[offsets["feedback:0"]]
            offsets_seen.add(offsets["feedback:0"])
    assert 50 in offsets_seen


def test_weights_that_are_not_finite_are_never_loaded(tmp_path):
    settings = small_settings(tmp_path)
    learner = saved(settings, traffic(10))
    learner.prfm.weights[0, 0] = np.nan
    Checkpoints(settings).save(learner, {})
    assert Checkpoints(settings).load()[1] == {"feedback:0": 10}
    assert Checkpoints(settings).load_weights()[1].offsets == {"feedback:0": 10}


def test_learner_does_not_silently_start_afresh_when_every_checkpoint_is_damaged(tmp_path):
    saved(small_settings(tmp_path), traffic(10))
    files(tmp_path)[0].write_bytes(b"")
    with pytest.raises(SlatewiseError, match="remove them to start afresh"):
        Checkpoints(small_settings(tmp_path)).take_over()


def test_checkpoint_of_another_format_is_refused_by_name(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT", 2)
        saved(small_settings(tmp_path), [])
    with pytest.raises(SlatewiseError, match="has format 2"):
        Checkpoints(small_settings(tmp_path)).load()


def test_full_disk_gives_a_clear_error_and_leaves_the_last_good_checkpoint(tmp_path, monkeypatch):
    def fill(file, **_):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    settings = small_settings(tmp_path)
    learner = saved(settings, traffic(10))
    monkeypatch.setattr(np, "savez", fill)
    with pytest.raises(SlatewiseError, match=r"cannot save a checkpoint in .*No space left"):
        Checkpoints(settings).save(learner, {})
    assert Checkpoints(settings).load()[1] == {"feedback:0": 10}
    assert len(list((tmp_path / "prfm").iterdir())) == 1


def test_file_left_by_a_kill_while_saving_is_never_loaded_and_later_removed(tmp_path, monkeypatch):
    def kill(_):
        raise KeyboardInterrupt

    settings = small_settings(tmp_path)
    learner = saved(settings, traffic(10))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", kill)
        with pytest.raises(KeyboardInterrupt):
            Checkpoints(settings).save(learner, {})
    assert list(tmp_path.rglob("*.partial"))
    learner, offsets = Checkpoints(settings).take_over()
    Checkpoints(settings).save(learner, offsets)
    assert offsets == {"feedback:0": 10}
    assert not list(tmp_path.rglob("*.partial"))


def test_learners_that_take_over_at_once_get_their_own_epochs_and_only_the_last_may_save(tmp_path):
    checkpoints = Checkpoints(small_settings(tmp_path))
    (deposed, _), (current, _) = checkpoints.take_over(), checkpoints.take_over()
    assert current.epoch > deposed.epoch
    with pytest.raises(SlatewiseError, match="another learner has taken over"):
        checkpoints.save(deposed, {})
    checkpoints.save(current, {})
    assert checkpoints.load()[0].version == current.version


@pytest.mark.parametrize("factors", [3, 32])
def test_other_factors_keep_what_was_learned(tmp_path, caplog, factors):
    lists = [
        feedback(
            number, np.roll([0, 1], number // 2), np.roll([1, 0], number // 2 + number), user="ab"[number % 2]
        )
        for number in range(400)
    ]
    before = saved(small_settings(tmp_path), lists)
    after, _ = Checkpoints(small_settings(tmp_path, factors=factors)).take_over()
    assert np.diff(scores(before, [0, 1], "b")) > 2
    for user in "ab":
        assert scores(after, [0, 1], user) == pytest.approx(scores(before, [0, 1], user), abs=0.02)
    assert f"prfm.factors is now {factors}" in caplog.text


def test_smaller_tables_keep_their_latest_rows_and_say_so(tmp_path, caplog):
    lists = [feedback(number, [2 * number, 2 * number + 1], [1, 0]) for number in range(1000)]
    before = saved(small_settings(tmp_path, capacity=4096, counted_items=4096), lists)
    after, _ = Checkpoints(small_settings(tmp_path, remembered_lists=50, counted_items=50)).take_over()
    assert "the prfm table now has room for 1024 of its 2003" in caplog.text
    latest = np.arange(1901, 2001)
    rows, old_rows = after.prfm.table.find(latest), before.prfm.table.find(latest)
    assert (after.prfm.weights[rows] == before.prfm.weights[old_rows]).all()
    assert after.counts.read(keys_of(["0", "1998"]))["clicks"][:, 0].tolist() == [0, 1]
    kept = weights_of(after)
    after.learn(lists[-50:])
    assert weights_of(after) == kept
