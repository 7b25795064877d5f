"""Sparse samples, in the text format of extreme classification."""

import gzip
import zipfile

import pytest

from tests.e2e.data_support import sparse_rows, write_sparse

TEXT = "4 5 3\n0,2 1:0.5 4:2\n 0:1\n1 3:-1e-2\n2,2,1\n"


def write_splits(folder, train_text=TEXT):
    return write_sparse(folder / "data", train_text, TEXT)


def test_rows_arrive_as_they_were_written(data, tmp_path):
    prepared = data.prepare(write_splits(tmp_path))
    assert (prepared["features"], prepared["classes"]) == (5, 3)
    wanted = [([0, 2], {1: 0.5, 4: 2}), ([1], {3: pytest.approx(-0.01)}), ([1, 2], {})]
    assert sorted(sparse_rows(prepared["train"])) == wanted
    assert "left out 1 row without a label" in prepared["warnings"][0]


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        "\ufeff" + TEXT,
        "\n" + TEXT + "\n\n",
        TEXT.rstrip(),
        TEXT.replace(" ", "\t").replace("\n", " \n"),
        TEXT.replace("0,2", "2, 0"),
    ],
)
def test_the_same_rows_in_another_spelling_are_the_same_data(data, tmp_path, text):
    wanted = data.prepare(write_splits(tmp_path))["fingerprint"]
    assert data.prepare(write_splits(tmp_path, text))["fingerprint"] == wanted


def test_an_archive_of_gzipped_files_is_the_same_data(data, tmp_path):
    wanted = data.prepare(write_splits(tmp_path))["fingerprint"]
    with zipfile.ZipFile(tmp_path / "Amazon.zip", "w") as archive:
        for name in ("amazon_train", "amazon_test"):
            archive.writestr(f"Amazon/{name}.txt.gz", gzip.compress(TEXT.encode()))
    assert data.prepare(tmp_path / "Amazon.zip")["fingerprint"] == wanted


def test_sorted_rows_are_shuffled_before_a_split_or_a_subset_is_cut(data, tmp_path):
    path = tmp_path / "sorted.txt"
    path.write_text("200 200 2\n" + "".join(f"{i // 100} {i}:1\n" for i in range(200)))
    whole = data.prepare(path)
    assert "30 %" in whole["warnings"][0]
    kept, aside = ({min(row[1]) for row in sparse_rows(whole[name])} for name in ("train", "test"))
    assert (len(kept), len(aside), len(kept | aside)) == (140, 60, 200)
    subset = data.prepare(path, "--limit=20")
    for name in ("train", "test"):
        labels = [row[0][0] for row in sparse_rows(subset[name])]
        assert len(labels) == 20 and set(labels) == {0, 1}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TEXT.replace("0,2", "0,3"), "line 2 has the label '3', but the first line allows 0 to 2"),
        (TEXT.replace("4:2", "5:2"), "line 2 has the feature '5'"),
        (TEXT.replace("4:2", "4:nan"), "line 2 has '4:nan' in place of a feature"),
        (TEXT.replace("4:2", "4"), "line 2 has '4' in place of a feature"),
        (TEXT.replace("1 3:", "cat 3:"), "line 4 has the label 'cat'"),
        (TEXT[:-6], "has 3 rows, but its first line says 4"),
        (TEXT.replace("4 5 3", "4 6 3"), "has 5 features and 3 labels, but"),
        (TEXT.replace("4 5 3", "4 5 99999999999"), "says that it has 5 features and 99999999999"),
        ("1 5 3\n 0:1\n", "has no row with a label"),
        ("", "train.txt is empty"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(data, tmp_path, text, words):
    assert words in data.events(write_splits(tmp_path, text))[-1]["failure"]["detail"]
