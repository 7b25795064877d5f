"""Rules of docs/architecture.md that the compiler does not enforce."""

import re

import pytest

from tests.e2e.support import ROOT

SOURCES = {
    str(file.relative_to(ROOT)): file.read_text()
    for folder in ("agent", "common", "coordinator")
    for file in sorted((ROOT / folder).rglob("*"))
    if file.suffix in (".cc", ".h")
}


def below(parent, names):
    return [f"{parent}/{name}/" for name in names.split()]


# In each list, a folder may use only those before it.
CLIENT = re.search(r"IN ITEMS (.*)\)", (ROOT / "coordinator/client/CMakeLists.txt").read_text())[1]
ORDERS = [
    ["common/", "agent/"],
    ["common/", "coordinator/"],
    below("common", "base run model catalog protocol"),
    below("coordinator", "statistics scheduler store server client"),
    below("coordinator/client", CLIENT),
    below("agent", "worker data telemetry daemon"),
    below("agent/worker", "kernels engines"),
]


def includes(user, used):
    """The places where a file below one folder includes a file below the other."""
    return [
        f"{name} includes {header}"
        for name, text in SOURCES.items()
        if name.startswith(user)
        for header in re.findall(r'^#include "(.*)"', text, re.M)
        if header.startswith(used)
    ]


@pytest.mark.parametrize(("word", "most_files"), [("no_graph", 4), ('"cuda"', 3), ('"slide"', 2)])
def test_an_option_a_device_and_an_engine_are_named_in_few_files(word, most_files):
    files = [name for name, text in SOURCES.items() if word in text]
    assert 1 <= len(files) <= most_files, files


@pytest.mark.parametrize("order", ORDERS, ids=lambda order: order[-1])
def test_a_folder_includes_only_those_before_it(order):
    assert [folder for folder in order if not (ROOT / folder).is_dir()] == []
    upwards = [includes(user, tuple(order[i + 1 :])) for i, user in enumerate(order)]
    assert [place for places in upwards for place in places] == []


def test_agent_and_coordinator_know_each_other_only_through_the_protocol():
    assert includes("agent/", "coordinator/") + includes("coordinator/", "agent/") == []
