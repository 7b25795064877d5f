"""Files of tokens and of text, as trainbench-data understands them."""

import gzip
import io
import os
import struct

import numpy as np
import pytest

from tests.e2e.data_support import shape, write
from tests.e2e.token_support import LLM_C_16, LLM_C_32, llm_c, random_tokens, windows, write_shards

TRAIN, VAL = random_tokens(5000), random_tokens(700)
TEXT = "Zwölf Boxkämpfer jagen Viktor quer über den Sylter Deich.\r\n".encode() * 40
LENGTH = "--length=16"


def write_all(root, files):
    for name, content in files.items():
        write(root / name, content if isinstance(content, bytes) else content.tobytes())
    return root


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def megatron_index(tokens):
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 4, 2, 3)
    return header + struct.pack("<2i2q3q", 10, len(tokens) - 10, 0, 40, 0, 1, 2)


def each_split(name, encode):
    return lambda root: write_all(
        root, {name.format("train"): encode(TRAIN), name.format("val"): encode(VAL)}
    )


def nano_gpt(root):
    beside = {"meta.pkl": b"\x80\x04\x95\0\0\0", "input.txt": TEXT, "prepare.py": b"import os"}
    return write_all(root, {"train.bin": TRAIN, "val.bin": VAL} | beside)


def megatron(root):
    each_split("c4_{}.idx", megatron_index)(root)
    return each_split("c4_{}.bin", lambda tokens: tokens.astype("<i4"))(root)


FORMS = {
    "uint32": each_split("{}.bin", lambda tokens: tokens.astype("<u4")),
    "int64": each_split("{}/0.bin", lambda tokens: tokens.astype("<i8")),
    "llm.c": each_split("tiny_{}.bin", llm_c),
    "llm.c for Llama 3": each_split("tiny_{}.bin", lambda tokens: llm_c(tokens, LLM_C_32)),
    "shards": lambda root: write_shards(root, TRAIN, VAL),
    "NumPy": each_split("edu_{}_000001.npy", npy),
    "Megatron": megatron,
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_tokens_in_any_form_are_the_same_data(data, tmp_path, form):
    plain = data.prepare(nano_gpt(tmp_path / "plain"), LENGTH)
    prepared = data.prepare(FORMS[form](tmp_path / "other"), LENGTH)
    assert (prepared["fingerprint"], prepared["classes"]) == (plain["fingerprint"], 50257)
    for name, tokens in {"train": TRAIN, "test": VAL}.items():
        wanted = [tokens[at : at + 17].tolist() for at in range(0, len(tokens) - 16, 16)]
        assert windows(prepared[name], 16).tolist() == wanted
    assert sum(path.stat().st_size for path in data.cache.rglob("*.*")) < 5000


TEXTS = {"UTF-8": TEXT, "UTF-16": TEXT.decode().encode("utf-16"), "odd": b"BZh\xe4\0" + TEXT}


@pytest.mark.parametrize("kind", TEXTS)
def test_text_is_its_bytes_and_its_tail_is_held_out(data, tmp_path, kind):
    text = TEXTS[kind]
    prepared = data.prepare(write(tmp_path / "book", text), LENGTH)
    cut = len(text) - len(text) // 10
    for name, part in {"train": text[:cut], "test": text[cut:]}.items():
        wanted = [list(part[at : at + 17]) for at in range(0, len(part) - 16, 16)]
        assert windows(prepared[name], 16).tolist() == wanted


def test_a_folder_of_texts_is_one_text(data, tmp_path):
    prepared = data.prepare(write(tmp_path / "book", TEXT), LENGTH)
    chapters = {"2 The Train.txt": TEXT[:1500], "10.txt": TEXT[1500:], "README.md": b"Two parts"}
    folder = data.prepare(write_all(tmp_path / "chapters", chapters | {"3.txt": b""}), LENGTH)
    assert folder["fingerprint"] == prepared["fingerprint"]
    assert (windows(folder["test"], 16) == windows(prepared["test"], 16)).all()


def test_the_names_of_texts_give_the_splits(data, tmp_path):
    files = {"wiki.train.raw": TEXT, "wiki.valid.raw": TEXT[:100], "wiki.test.raw": TEXT[:200]}
    prepared = data.prepare(write_all(tmp_path / "wiki", files), LENGTH)
    assert prepared["test"]["inputs"].endswith("wiki.test.raw")
    assert "left out 1 validation file" in prepared["understanding"]
    named = data.prepare(tmp_path / "wiki", LENGTH, "--layout=test=*valid*,ignore=*test*")
    assert (named["train"]["samples"], named["test"]["samples"]) == ((len(TEXT) - 1) // 16, 6)


def test_a_short_text_has_a_test_if_it_can(data, tmp_path):
    two = data.prepare(write(tmp_path / "two.txt", TEXT[:34]), LENGTH)
    assert (two["train"]["samples"], two["test"]["samples"]) == (1, 1)
    one = data.prepare(write(tmp_path / "one.txt", TEXT[:33]), LENGTH)
    assert one["train"]["samples"] == 2 and "test" not in one
    assert "runs have no test" in one["warnings"][0]


def test_a_file_is_scanned_once_for_all_lengths_and_again_when_it_changes(data, tmp_path):
    tokens = np.resize(TRAIN % 300, 3 << 20)
    path = write(tmp_path / "train.bin", tokens.tobytes())
    first = data.prepare(path, LENGTH)
    (record,) = (data.cache / "datasets" / "records").iterdir()
    record.write_text(record.read_text().replace('"labels":300', '"labels":301'))
    assert data.prepare(path, "--length=64")["classes"] == 301
    times = path.stat()
    tokens[-1] = 999
    write(path, tokens.tobytes())
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    changed = data.prepare(path, LENGTH)
    assert changed["classes"] == 1000 and changed["fingerprint"] != first["fingerprint"]


def test_a_subset_is_other_data_for_each_seed(data, tmp_path):
    path = nano_gpt(tmp_path / "set")
    options = [[], ["--limit=9999"], ["--limit=20"], ["--limit=20", "--seed=2"]]
    whole, roomy, *subsets = (data.show(path, LENGTH, *more) for more in options)
    assert whole["fingerprint"] == roomy["fingerprint"]
    assert len({row["fingerprint"] for row in [whole, *subsets]}) == 3
    assert (subsets[0]["train"], subsets[0]["test"]) == (20, 20)


def test_the_commands_describe_tokens_without_a_workload(data, tmp_path):
    shown = data.show(nano_gpt(tmp_path / "set"))
    wanted = {"layout": "bare tokens of 16 bits", "train_tokens": 5000, "test_tokens": 700}
    assert wanted.items() <= shown.items()
    assert "left out 3 files beside the tokens" in shown["understanding"]
    assert data.show(write(tmp_path / "a.txt", TEXT))["classes"] == max(TEXT) + 1
    assert [row["decoded"] for row in data.rows("list")[-2:]] == ["tokens (read in place)"] * 2
    data.rows("clean", tmp_path / "set")
    assert data.rows("list")[-1]["data"].endswith("a.txt")
    assert (tmp_path / "set" / "train.bin").exists()


NOISE = np.random.default_rng(0).bytes(30740)
CIFAR_100 = b"".join(bytes([i, 9 * i]) + NOISE[:3072] for i in range(10))
BAD = {
    "is empty": {"a.txt": b""},
    "train.bin is empty": {"train.bin": b"", "val.bin": VAL},
    "has 16 training tokens, and a sample of length 16 takes 17": {"a.bin": TRAIN[:16]},
    "has 9999 bytes, which is no whole number of 16-bit": {"a.bin": TRAIN.tobytes()[:-1]},
    "no whole number of 32-bit": {"a.bin": TRAIN.astype("<u4").tobytes()[:-2]},
    "its header counts 5000 tokens, but it holds 4000": {"a.bin": llm_c(TRAIN)[:-2000]},
    "a.bin is cut off": {"a.bin": llm_c(TRAIN)[:10]},
    "is too long": {"a.bin": llm_c(TRAIN) * 2},
    "is a checkpoint of llm.c": {"gpt2_124M.bin": llm_c(TRAIN, (20240326, 3, "<u2"))},
    "is an evaluation set of llm.c": {"hellaswag_val.bin": llm_c(TRAIN, (20240522, 1, "<u2"))},
    "version 2": {"a.bin": llm_c(TRAIN, (LLM_C_16[0], 2, "<u2"))},
    "its index counts 5000 tokens": {"a.bin": VAL.astype("<i4"), "a.idx": megatron_index(TRAIN)},
    "is Megatron's index": {"a.idx": megatron_index(TRAIN)},
    "holds the number -100": {"a.npy": npy(np.append(TRAIN.astype("<i4"), np.int32(-100)))},
    "holds the number -1": {"a.bin": np.append(TRAIN.astype("<i8"), -1)},
    "a.bin holds floating-point numbers": {"a.bin": TRAIN.astype("<f4")},
    "b.bin holds floating-point numbers": {"b.bin": TRAIN.astype("<f8")},
    "a.txt is a gzip file": {"a.txt": gzip.compress(TEXT)},
    "a.bin is a gzip file": {"a.bin": gzip.compress(TRAIN.tobytes())},
    "is a Git LFS pointer": {"a.bin": b"version https://git-lfs.github.com/spec/v1\nsize 9\n"},
    "looks like text": {"a.bin": TEXT},
    "is binary data": {"a.dat": NOISE},
    "is an image": {"cat/1.png": b"\x89PNG" + NOISE},
    "is a CIFAR file of images": {"train.bin": CIFAR_100},
    "is a NumPy array of 4x28x28": {"x.npy": npy(np.zeros((4, 28, 28), np.uint8))},
    "1 file without text": {"a.txt": TEXT, "b.txt": TEXT, "c.pdf": b"%PDF-1.4"},
    "has 32-bit tokens": {"train.bin": TRAIN, "val.bin": VAL.astype("<u4")},
    "could be the same split": {"books_train.bin": TRAIN, "code_train.bin": TRAIN},
    "1 file in no split": {"train.bin": TRAIN, "val.bin": VAL, "more.bin": VAL},
}


@pytest.mark.parametrize("words", BAD)
def test_a_wrong_file_is_refused_with_the_cause(data, tmp_path, words):
    assert words in data.refusal("prepare", write_all(tmp_path / "set", BAD[words]), LENGTH)


@pytest.mark.parametrize(
    ("words", "option", "samples"),
    [
        ("looks like text", "--layout=bits=8", (len(TEXT) - len(TEXT) // 10 - 1) // 16),
        ("is binary data", "--layout=bits=16", 864),
        ("could be the same split", "--layout=parts", 562),
        ("1 file in no split", "--skip-bad", 312),
    ],
)
def test_the_remedies_work(data, tmp_path, words, option, samples):
    assert data.show(write_all(tmp_path / "set", BAD[words]), LENGTH, option)["train"] == samples


def test_data_must_suit_the_workload(data, tmp_path):
    tokens, text = nano_gpt(tmp_path / "set"), write(tmp_path / "a.txt", TEXT)
    shards = write_shards(tmp_path / "shards", TRAIN, VAL)
    for words, arguments in {
        "set holds tokens, but this workload reads images": [tokens, *shape(3, 32, 32)],
        "shards holds tokens, but this workload reads sparse": [shards, "--for=xmc"],
        "holds text, but this workload reads images": [text, "--for=cnn-mnist"],
        "mnist holds images": ["mnist", "--for=transformer-small"],
        "no pairs of sentences": [text, "--for=transformer"],
        "only bits, parts, test and ignore": [text, LENGTH, "--layout=classes"],
        "holds the token 50256, but transformer-small has a vocabulary of 64; "
        "add --set vocabulary=50257": [tokens, "--for=transformer-small", "--check"],
    }.items():
        assert words in data.refusal("prepare", *arguments)
    assert data.show(tokens, "--for=transformer-small", "--set=vocabulary=50257")["length"] == 32
