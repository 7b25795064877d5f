"""export and import, and the databases of earlier releases."""

import contextlib
import re
import shutil
import sqlite3

import pytest

from tests.e2e.faults.lab import assert_says, call, require_root
from tests.e2e.site import QUICK, open_read_only
from tests.e2e.support import ROOT

VERSIONS = sorted(int(file.name[:3]) for file in ROOT.glob("coordinator/store/schema/[0-9]*.sql"))
DETAILS = ("windows", "metrics", "ranks", "logs", "telemetry", "epochs")


def read(file, query):
    with open_read_only(file) as db:
        return db.execute(query).fetchall()


def dump(file):
    with open_read_only(file) as db:
        return list(db.iterdump())


def sample(lab, version=VERSIONS[-1]):
    """A copy of the committed database."""
    file = lab.folder / f"version-{version}.db"
    shutil.copy(ROOT / f"tests/databases/{version}.db", file)
    return file


def test_exports_made_while_runs_stream_merge_into_the_whole(lab):
    lab.serve()
    lab.cli("run", *QUICK)
    run = lab.run_until("measure", *QUICK[:-1], "2")
    lab.wait_for_windows()
    early, late = lab.folder / "early.db", lab.folder / "late.db"
    lab.cli("export", early, "--connect", lab.connection("copy.json"))
    assert read(early, "SELECT state FROM results ORDER BY started_at") == [
        ("succeeded",),
        ("running",),
    ]
    assert read(early, "PRAGMA integrity_check") == [("ok",)]
    lab.go_on()
    lab.ended(run)
    lab.cli("export", late)
    assert_says(lab.cli("export", late, status=2).stderr, "exists")

    def merge(file):
        return lab.cli("import", file, "--site", "lab", "--home", "merged").stdout

    assert merge(early) == "imported 1 run; 0 were here already\n"
    assert merge(late) == "imported 2 runs; 1 was here already\n"
    for command in ("results", "compare"):
        expected = [row | {"site": "lab"} for row in lab.rows(command, "--all")]
        assert lab.rows(command, "--all", "--home", "merged") == expected
    assert "imported 0 runs" in lab.cli("import", late, "--site", "self").stdout


@pytest.mark.parametrize("live", [False, True])
def test_importing_twice_changes_nothing(lab, live):
    coordinator = lab.coordinator()
    lab.agent("a")
    lab.cli("run", *QUICK)
    lab.wait_for_rows("SELECT 1 FROM nodes WHERE run_id IS NULL")
    if not live:
        lab.kill(coordinator)
    source, home = sample(lab), lab.folder / "home/results.db"
    lab.cli("import", source.rename(source.with_name("there.db")))
    source = sample(lab)
    once = dump(home)
    assert "imported 0 runs" in lab.cli("import", source, "--site", "elsewhere").stdout
    assert dump(home) == once

    assert {row["site"] for row in lab.rows("results", "--all")} == {None, "there"}
    assert [agent["agent"] for agent in lab.rows("agents")] == ["a"]
    theirs = "WHERE run_id IN (SELECT run_id FROM results WHERE site = 'there')"
    for view in DETAILS:
        rows = read(source, f"SELECT * FROM {view}")
        assert rows, view
        assert sorted(read(home, f"SELECT * FROM {view} {theirs}"), key=str) == sorted(
            rows, key=str
        )


def test_an_open_campaign_is_not_continued_where_it_is_imported(lab):
    source = sample(lab)
    with contextlib.closing(sqlite3.connect(source)) as db:
        db.executescript(
            "UPDATE stored_campaigns SET state = 'open'; UPDATE stored_cases SET closed = 0;"
            "UPDATE stored_agents SET state = 'up'; UPDATE stored_seats SET released = 0"
        )
    lab.cli("import", source, "--site", "there")
    assert {row["state"] for row in lab.rows("status")} == {"partial"}
    assert len(lab.rows("results", "--all")) == len(read(source, "SELECT * FROM results"))
    lab.cli("import", sample(lab), "--site", "there")
    assert "partial" not in {row["state"] for row in lab.rows("status")}


@pytest.mark.parametrize("damage", ["cut off", "empty", "absent", "bad JSON", "no table"])
def test_a_damaged_file_is_refused_whole(lab, damage):
    lab.coordinator()
    source = sample(lab)
    with contextlib.closing(sqlite3.connect(source)) as db:
        last = "(SELECT max(run) FROM stored_ranks)"
        if damage == "bad JSON":
            db.executescript(f"UPDATE stored_ranks SET started = '{{' WHERE run = {last}")
        if damage == "no table":
            db.executescript("DROP TABLE stored_logs")
    if damage in ("cut off", "empty"):
        source.write_bytes(source.read_bytes()[: 10_000 if damage == "cut off" else 0])
    if damage == "absent":
        source.unlink()
    lab.cli("import", source, "--site", "there", status=2)
    assert lab.read("SELECT 1 FROM campaigns UNION SELECT 1 FROM nodes") == []


@pytest.mark.parametrize("version", VERSIONS)
def test_a_database_of_each_version_opens_whole(lab, version):
    old = sample(lab, version)
    assert read(old, "PRAGMA user_version") == [(version,)]
    lab.home.mkdir()
    new = shutil.copy(old, lab.home / "results.db")
    assert {row["state"] for row in lab.rows("results", "--all")} == {
        "succeeded",
        "failed",
        "cancelled",
    }
    assert any(row["samples_per_s_low"] for row in lab.rows("compare", "--all"))
    assert read(new, "PRAGMA user_version") == [(VERSIONS[-1],)]
    for (view,) in read(old, "SELECT name FROM sqlite_schema WHERE type = 'view'"):
        columns = ", ".join(row[1] for row in read(old, f"PRAGMA table_info({view})"))
        query = f"SELECT {columns} FROM {view}"
        assert sorted(read(new, query), key=str) == sorted(read(old, query), key=str), view

    lab.cli("import", old, "--site", "old", "--home", "fresh")

    def schema(file):
        statements = read(file, "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL")
        return {" ".join(re.sub("--.*", "", sql).split()) for (sql,) in statements}

    assert schema(new) == schema(lab.folder / "fresh/results.db"), (
        "the schema has changed: add a migration, and run python -m tests.tools.make_database"
    )


def test_an_earlier_releases_home_that_may_not_be_written_is_read_as_it_is(lab):
    require_root()
    lab.home.mkdir()
    database = sample(lab, VERSIONS[0]).rename(lab.home / "results.db")
    call("mount", "--bind", "-o", "ro", lab.home, lab.home)
    lab.undo.callback(call, "umount", "--lazy", lab.home)
    assert [row["smt"] for row in lab.rows("compare", "sample")] == [0]
    assert read(database, "PRAGMA user_version") == [(VERSIONS[0],)]
