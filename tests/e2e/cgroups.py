"""Real control groups, of whichever version this machine has."""

import contextlib
import secrets
from pathlib import Path

import pytest

from tests.e2e.support import wait_for

ROOT = Path("/sys/fs/cgroup")


class Cgroup:
    def __init__(self, folder, version1):
        self.folder, self.version1 = folder, version1
        # What a program is started through, to run in the group.
        self.prefix = ("sh", "-c", f'echo $$ > {folder}/cgroup.procs && exec "$@"', "sh")

    def add(self, pids):
        for pid in pids:
            (self.folder / "cgroup.procs").write_text(str(pid))

    def limit(self, cpus):
        quota = round(cpus * 100_000)
        name, text = (
            ("cpu.cfs_quota_us", quota) if self.version1 else ("cpu.max", f"{quota} 100000")
        )
        (self.folder / name).write_text(str(text))

    def freeze(self, frozen):
        if self.version1:
            (self.folder / "freezer.state").write_text("FROZEN" if frozen else "THAWED")
        else:
            (self.folder / "cgroup.freeze").write_text(str(int(frozen)))


@contextlib.contextmanager
def cgroup(controller):
    version1 = (ROOT / controller / "tasks").exists()
    folder = (ROOT / controller if version1 else ROOT) / f"trainbench-{secrets.token_hex(4)}"
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"no cgroup can be made here: {error}")

    def removed():
        with contextlib.suppress(OSError):
            for pid in (folder / "cgroup.procs").read_text().split():
                Cgroup(folder.parent, version1).add([pid])
            folder.rmdir()
        return not folder.exists()

    try:
        if (
            not version1
            and not (folder / {"cpu": "cpu.max"}.get(controller, "cgroup.freeze")).exists()
        ):
            pytest.skip(f"cgroups have no {controller} controller here")
        yield Cgroup(folder, version1)
    finally:
        wait_for(removed, "the cgroup to empty")
