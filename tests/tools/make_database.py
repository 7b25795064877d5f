"""Writes tests/databases/N.db, a small database of the newest schema version, from real runs.

./tasks build && ./tasks exec python -m tests.tools.make_database
"""

import contextlib
import os
import signal
import sqlite3
import tempfile
from pathlib import Path

from tests.e2e.data_support import make_splits, write_idx
from tests.e2e.site import ENDLESS, Site
from tests.e2e.support import BIN, ROOT


def fill(site: Site) -> None:
    worker = site.folder / "worker"
    worker.write_text(f'#!/bin/sh\necho a line of the log >&2\nexec {BIN}/trainbench-worker "$@"\n')
    worker.chmod(0o755)
    site.coordinator()
    site.agent("node1", "--worker", worker)
    write_idx(site.folder / "digits", make_splits())
    options = ("cnn-mnist", "--device", "cpu", "--threads", "1", "--name", "sample")
    site.cli("run", *options, "--data", "digits", "--epochs", "2", "--repeat", "2")
    site.cli("run", *options, "--seconds", "1.5", "--ranks-per-node", "2", "--repeat", "1")
    site.cli("check", "--seconds", "0.1", *site.low_floor())
    site.submit(*ENDLESS)
    site.wait_for_windows()
    os.kill(site.workers()[0], signal.SIGKILL)
    site.cli("watch", status=1)
    site.submit(*ENDLESS)
    site.wait_for_windows()
    site.cli("cancel")
    site.wait_for_rows("SELECT 1 FROM nodes WHERE run_id IS NULL")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        try:
            fill(site)
            site.cli("export", "copy.db")
        finally:
            site.close()
        with contextlib.closing(sqlite3.connect(site.folder / "copy.db", autocommit=True)) as db:
            # It says nothing of the machine that made it, beyond the hardware.
            db.execute(
                "UPDATE stored_agents SET hello = json_set(hello, '$.node.host', 'node1', "
                "'$.node.boot_id', '1', '$.node.kernel', 'Linux')"
            )
            for table, column in (("cases", "spec"), ("cases", "data"), ("campaigns", "request")):
                update = f"UPDATE stored_{table} SET {column} = replace({column}, ?, '/data')"
                db.execute(update, [folder])
            (version,) = db.execute("PRAGMA user_version").fetchone()
            file = ROOT / f"tests/databases/{version}.db"
            file.parent.mkdir(exist_ok=True)
            file.unlink(missing_ok=True)
            db.execute("PRAGMA page_size = 1024")
            db.execute("VACUUM INTO ?", [str(file)])
    print(f"wrote {file}")


if __name__ == "__main__":
    main()
