import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from slatewise.features.keys import distinct, keys_of
from slatewise.features.table import KeyTable


@given(st.lists(st.lists(st.integers(0, 40), max_size=6), max_size=40))
def test_a_full_table_stays_under_its_cap_and_finds_exactly_the_keys_it_holds(batches):
    table, holder = KeyTable(8, "test"), {}
    for batch in batches:
        rows, _ = table.insert(np.array(batch, np.uint64))
        holder |= dict(zip(rows.tolist(), batch, strict=True))
        row_of = {key: row for row, key in holder.items()}
        assert table.find(np.arange(41)).tolist() == [row_of.get(key, -1) for key in range(41)]
    assert len(table) == len(holder) <= 8


def test_a_key_in_steady_use_outlives_a_stream_of_new_ones():
    table = KeyTable(16, "test")
    table.insert(np.arange(17))
    [row], _ = table.insert(np.array([5]))
    for key in range(100, 400):
        table.touch(np.array([row]))
        table.insert(np.array([key]))
    assert table.find(np.array([5])) == [row]


@given(st.lists(st.text(max_size=5), max_size=12))
def test_a_text_has_one_key_whatever_stands_beside_it(texts):
    keys = keys_of(texts)
    assert keys.tolist() == [keys_of([text])[0] for text in texts]
    first, number = distinct(keys)
    assert [texts[at] for at in first] == list(dict.fromkeys(texts))
    assert [texts[at] for at in first[number]] == texts
