"""Which scripts an agent may run, and with which Python."""

import json
import sys
import venv

from tests.e2e.scripts import BRIEF, write
from tests.e2e.site import QUICK


def test_an_agent_runs_only_what_it_was_told_to_allow(site):
    body = "open('ran', 'w')\ntrain(loader())"
    inside, outside = write(site, body, "ok/train.py"), write(site, body, "ok2/train.py")
    site.coordinator()
    site.agent("closed")

    def refusal(*arguments):
        (row,) = site.rows("run", *arguments, *BRIEF, status=1)
        return row["detail"]

    assert "--allow-scripts" in refusal(inside)
    assert "--allow-python" in refusal("fnn", "--engine", "pytorch", "--python", sys.executable)
    site.agent("open", "--allow-scripts", inside.parent)
    (inside.parent / "link.py").symlink_to(outside)
    for path in (outside, inside.parent / "link.py", inside.parent / "../ok2/train.py"):
        assert "--allow-scripts" in refusal(path)
    assert "--allow-python" in refusal(inside, "--python", sys.executable)

    # The agent looks for itself, at the time of the run.
    swapped, edited = write(site, body, "ok/swapped.py"), write(site, body, "ok/edited.py")
    campaign = site.submit(swapped, edited, *BRIEF, "--on", "node=late", "--wait")
    swapped.unlink()
    swapped.symlink_to(outside)
    edited.write_text(edited.read_text() + "\n")
    site.agent("late", "--allow-scripts", inside.parent)
    first, second = site.rows("watch", campaign, status=1)
    assert first["reason"] == "refused" and f"may not run {outside}" in first["detail"]
    assert "has changed since it was submitted" in second["detail"]
    assert not (site.folder / "ran").exists()
    site.cli("run", inside, *BRIEF)
    assert (site.folder / "ran").exists()


def test_the_users_own_python_and_variables_reach_the_script(site):
    venv.create(site.folder / "my env", symlinks=True)
    body = """
import importlib.util, shutil
assert importlib.util.find_spec("torch") is None
print(json.dumps([sys.prefix, shutil.which("python"), os.environ["WORD"]]))
train(range(10**9), samples=3)
"""
    script = write(site, body, "code/train.py")
    for word in ("one", "two"):  # The second must not get the first one's agent.
        (row,) = site.rows("run", script, *BRIEF, "--python", "my env", env={"WORD": word})
        (line,) = site.sql(f"SELECT line FROM logs WHERE run_id = '{row['run_id']}'")
        prefix = site.folder / "my env"
        assert json.loads(line["line"]) == [str(prefix), str(prefix / "bin/python"), word]
        assert (row["samples"], row["framework_version"]) == (15, None)


def test_a_launcher_wraps_python_and_nothing_else_needs_it(site):
    write(site, "assert os.environ['WRAPPED'] == 'a b'\ntrain(loader())")
    site.coordinator()
    site.agent("bare", "--allow-scripts", site.folder, "--python", "/no/such/python")
    site.cli("run", *QUICK)
    assert "has no Python" in site.cli("run", "train.py", *BRIEF, status=1).stderr
    site.agent("wrapped", "--allow-scripts", site.folder, "--launcher", "env WRAPPED='a b'")
    assert [row["node"] for row in site.rows("run", "train.py", *BRIEF)] == ["wrapped"]
