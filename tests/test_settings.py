import os
from pathlib import Path

import pytest

from slatewise.errors import SlatewiseError
from slatewise.settings import FILE_NAME, load_settings

CLEAN = '[kafka]\nbrokers = "é:9092"\n[ranking]\nbeam = 7\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in os.environ:
        if name.startswith("SLATEWISE_"):
            monkeypatch.delenv(name)

    def load(content, **variables):
        (tmp_path / FILE_NAME).write_bytes(content.encode() if isinstance(content, str) else content)
        for name, value in variables.items():
            monkeypatch.setenv(f"SLATEWISE_{name}", value)
        return load_settings(tmp_path)

    return load


def test_file_saved_on_windows_reads_the_same(load):
    assert load("\ufeff" + CLEAN.replace("\n", "\r\n")) == load(CLEAN)


def test_variable_overrides_one_key_and_leaves_its_neighbours(load):
    settings = load(CLEAN, KAFKA__GROUP="shop", RANKING__BEAM="9")
    assert (settings.kafka.brokers, settings.kafka.group, settings.ranking.beam) == ("é:9092", "shop", 9)


def test_paths_are_taken_from_the_workspace_or_the_home_directory(load, tmp_path):
    settings = load('[table]\nitems = "data/items.csv"\nusers = "~/users.csv"')
    assert settings.table.items == tmp_path / "data/items.csv"
    assert settings.table.users == Path.home() / "users.csv"
    assert settings.model.uri == str(tmp_path / "models")
    assert load('[model]\nuri = "s3://bucket/models"').model.uri == "s3://bucket/models"


def test_interaction_types_are_lower_case_as_in_decoded_events(load):
    assert load("[join.weights]\nAddToCart = 2").join.weights == {"addtocart": 2}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[ranking]\nbeams = 5", "ranking.beams: no such setting"),
        ("[ranking]\nbeam = 0", "ranking.beam: .* greater than or equal to 1"),
        ("[ranking]\nalpha = nan", "ranking.alpha: .* finite"),
        ('[kafka]\nencoding = "avro"', "kafka.encoding: .* 'json' or 'protobuf'"),
        ("[ranking]\nbeam = ", "Invalid value"),
        ("\n[ranking", "end of document"),
        ("format = 2", "format"),
        (CLEAN.encode("utf-16"), "not valid UTF-8"),
        ('[topics]\nreranked = "candidates"', "candidates and reranked name the same topic"),
        ('[[experiment.arms]]\nname = "control"\nshare = 0.5\nranking.beam = 1', "rename that arm"),
    ],
    ids=["key", "range", "nan", "choice", "no value", "cut off", "format", "utf-16", "topics", "arm"],
)
def test_bad_file_is_refused_naming_the_cause(load, content, cause):
    with pytest.raises(SlatewiseError, match=f"^{FILE_NAME}: .*{cause}"):
        load(content)


def test_bad_variable_is_named_rather_than_the_file(load):
    with pytest.raises(SlatewiseError, match=r"^SLATEWISE_RANKING__BEAM: "):
        load("", RANKING__BEAM="wide")


def test_variable_for_a_list_that_is_not_json_says_so(load):
    with pytest.raises(SlatewiseError, match=r"SLATEWISE_.* JSON"):
        load("", RULES__EXCLUDE="a,b")


def test_secret_is_shown_neither_in_an_error_nor_in_the_settings(load):
    with pytest.raises(SlatewiseError) as refusal:
        load('[kafka]\npasword = "opensesame"')
    assert "opensesame" not in str(refusal.value)
    assert "opensesame" not in repr(load("", KAFKA__PASSWORD="opensesame"))


def test_directory_that_is_no_workspace_says_to_run_init(tmp_path):
    with pytest.raises(SlatewiseError, match="slatewise init"):
        load_settings(tmp_path)


def test_integer_id_in_a_rule_means_its_digits(load):
    assert load("[rules]\nexclude = [1001]").rules.exclude == ["1001"]
