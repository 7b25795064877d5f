"""A secret reaches the process that needs it, and nothing that is kept or shown."""

import base64
import contextlib
import hashlib
import http.server
import json
import shutil
import sqlite3
import threading

import pytest

from tests.e2e.scripts import BRIEF, write
from tests.e2e.site import ONCE, read_proc
from tests.e2e.support import ROOT, wait_for

SECRET = "hunter2"
# It proves what it was given without saying it, and then says it in every way that it can.
SCRIPT = """
import hashlib
print("got", hashlib.sha256(" ".join(sys.argv[1:]).encode()).hexdigest())
print(sys.argv, file=sys.stderr)
open("started", "w").close()
while os.path.exists("hold"):
    time.sleep(0.02)
if "--fail" in sys.argv:
    raise ValueError(sys.argv)
train(loader())
"""


def files_with_it(site, *typed):
    files = [file for file in site.folder.rglob("*") if file.is_file() and file.name not in typed]
    found = []
    for file in files:
        with contextlib.suppress(FileNotFoundError):
            found += [file] if SECRET.encode() in file.read_bytes() else []
    return found


def programs_with_it(site):
    lines = [read_proc(pid, "cmdline") for pid in site.processes()]
    return [line for line in lines if SECRET.encode() in line]


def assert_kept_nowhere(site, *typed):
    site.cli("export", "copy.db")
    site.cli("report", "--all", "-o", "report.html")
    for command in (("logs",), ("results", "--all"), ("compare", "--all"), ("status",)):
        done = site.cli(*command)
        assert SECRET not in done.stdout + done.stderr
    assert files_with_it(site, *typed) == []


def received(site):
    return {row["line"][4:] for row in site.sql("SELECT line FROM logs WHERE line LIKE 'got %'")}


def digest(words):
    return hashlib.sha256(" ".join(words).encode()).hexdigest()


def test_secrets_on_the_command_line(site):
    write(site, SCRIPT)
    (site.folder / "hold").touch()
    words = ["--hf-token", f"{SECRET}a", f"--db-password={SECRET}b", f"wandb.api_key={SECRET}c"]
    words += [f"--store=s3://me:{SECRET}d@host/x", "--max-tokens", "77", "--secret", "{s}"]
    name = ("--name", f"from https://me:{SECRET}@host")
    campaign = site.submit(
        "train.py", *BRIEF, *name, "--set", f"s={SECRET}e,{SECRET}f", "--", *words
    )
    wait_for((site.folder / "started").exists, "the script")
    assert programs_with_it(site) == []
    assert [(file.name, file.stat().st_mode & 0o777) for file in files_with_it(site)] == [
        (campaign, 0o600)
    ]
    (site.folder / "hold").unlink()
    first, _ = site.rows("watch")
    assert received(site) == {digest([*words[:-1], SECRET + end]) for end in "ef"}
    assert '"--max-tokens","77"' in site.sql("SELECT arguments FROM scripts")[0]["arguments"]

    refusal = site.cli("run", "--like", first["case_id"], status=2).stderr
    assert "hf-token" in refusal and "--like" in refusal
    other = [word.replace(SECRET, f"new{SECRET}") for word in words]
    site.cli("run", "--like", first["case_id"], "--set", f"s={SECRET}g", "--", *other[:5])
    (again,) = site.rows("results")
    assert digest([*other[:-1], f"{SECRET}g"]) in received(site)
    assert again["work_hash"] == first["work_hash"]
    assert_kept_nowhere(site)


def test_secrets_in_a_campaign_file_and_in_a_failure(site):
    write(site, SCRIPT)
    cases = [
        ["--token", f"{SECRET}a"],
        ["--token", f"{SECRET}b"],
        ["--token", f"{SECRET}c", "--fail"],
    ]
    plan = {"workload": "train.py", "cases": [{"arguments": words} for words in cases]}
    (site.folder / "plan.yaml").write_text(json.dumps(plan))
    assert SECRET not in site.cli("run", "plan.yaml", "--dry-run").stdout
    done = site.cli("run", "plan.yaml", *BRIEF, status=1)
    assert "ValueError" in done.stderr and SECRET not in done.stdout + done.stderr
    assert received(site) == set(map(digest, cases))
    assert_kept_nowhere(site, "plan.yaml")


@pytest.fixture
def mirror(site):
    """A server without files, which notes each request's password and who shows it meanwhile."""

    class Empty(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            shown = [
                line for line in programs_with_it(site) if b"trainbench-" in line.split(b"\0")[0]
            ]
            server.asked.append((base64.b64decode(self.headers["Authorization"].split()[1]), shown))
            self.send_error(404)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Empty) as server:
        server.asked = []
        server.url = f"http://me:{SECRET}@127.0.0.1:{server.server_port}/"
        site.env |= {"no_proxy": "127.0.0.1", "TRAINBENCH_DATA_PATH": str(site.folder)}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_mirrors_password(site, mirror):
    run = ("run", "cnn-mnist", "--data", "mnist", *ONCE)
    for command in (("data", "fetch", "mnist"), run, ("run", "--like", "mirrored")):
        name = ("--name", "mirrored") if command == run else ()
        done = site.cli(*command, *name, "--mirror", mirror.url, status=1)
        assert SECRET not in done.stdout + done.stderr
        assert mirror.asked and all(it == (f"me:{SECRET}".encode(), []) for it in mirror.asked)
        mirror.asked.clear()
    assert "--mirror" in site.cli("run", "--like", "mirrored", status=2).stderr
    assert_kept_nowhere(site)


@pytest.mark.parametrize("way", ["opened", "imported"])
def test_those_that_the_first_release_stored_are_erased(site, way):
    site.home.mkdir()
    old = site.home / "results.db" if way == "opened" else site.folder / "old.db"
    shutil.copy(ROOT / "tests/databases/1.db", old)
    script = json.dumps({"path": "/a/train.py", "arguments": ["--hf-token", SECRET]})
    with contextlib.closing(sqlite3.connect(old, autocommit=True)) as db:
        hashes = db.execute("SELECT run_id, work_hash FROM stored_runs ORDER BY 1").fetchall()
        db.executescript(f"""
            PRAGMA secure_delete = OFF;
            UPDATE stored_campaigns SET request = json_set(request,
              '$.sweeps[0].mirror', 'http://me:{SECRET}@host/', '$.scripts.t', json('{script}'));
            UPDATE stored_cases SET spec = json_set(json_remove(spec, '$.model'),
              '$.script', json('{script}'));
            UPDATE stored_logs SET line = 'the token is {SECRET}';
            UPDATE stored_runs SET detail = 'bad token {SECRET}' WHERE state = 'failed';
            CREATE TABLE gone AS SELECT printf('%.9000c', 'x') || request FROM stored_campaigns;
            DROP TABLE gone""")
    if way == "imported":
        site.cli("import", old)
    assert [
        tuple(row.values()) for row in site.sql("SELECT run_id, work_hash FROM results ORDER BY 1")
    ] == hashes
    assert {row["line"] for row in site.sql("SELECT line FROM logs")} == {"the token is ***"}
    assert_kept_nowhere(site, "old.db")
