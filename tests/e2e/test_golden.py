"""What the programs print, compared with the transcripts in tests/golden.

Each line of a transcript that starts with "$ " is a command. It runs in a copy of
tests/golden/inputs, on a home that holds results.db.xz. To add a command, add such a line. To
accept what the programs print now, run this and then read the diff:

    TRAINBENCH_RECORD=1 ./tasks test tests/e2e/test_golden.py
"""

import difflib
import hashlib
import html
import json
import lzma
import os
import re
import shlex
import shutil
import subprocess

import pytest

from tests.e2e.support import BIN, ROOT

GOLDEN = ROOT / "tests/golden"
# The rest of a longer output is represented by its digest, which keeps the files small.
MOST_BYTES = 12_000


def rounded(text):
    """The last digits of a double depend on the processor's mathematical library."""
    return re.sub(r"\d+\.\d{8,}(e[-+]?\d+)?", lambda number: f"{float(number[0]):.8g}", text)


def text_of_report(page):
    """A line for each block or table row and for each chart, without styles and programs."""
    charts = json.loads(re.search(r'<script id="charts".*?>(.*?)</script>', page, re.S)[1])
    body = page[page.index("<body>") : page.index("<script")]
    body = re.sub(r"<[^>]*>", "", re.sub(r"</t[dh]>", " | ", body))
    lines = [html.unescape(line.strip()) for line in body.splitlines() if line.strip()]
    lines += [json.dumps(chart, ensure_ascii=False, separators=(",", ":")) for chart in charts]
    return "".join(f"{line}\n" for line in lines)


def shortened(text, most_bytes):
    if len(text) <= most_bytes:
        return text
    end = text.rfind("\n", 0, most_bytes // 4) + 1
    lines, digest = text.count("\n", end), hashlib.sha256(text.encode()).hexdigest()[:16]
    return f"{text[:end]}[{lines} more lines; digest {digest}]\n"


def transcript(command, folder):
    program, *words = shlex.split(command)
    # The empty PATH hides Slurm, git and Python, and no variable of the caller's gets through.
    env = {"HOME": folder, "TRAINBENCH_HOME": folder / "home", "PATH": folder / "nothing"}
    env["TRAINBENCH_MIRROR"] = (folder / "nothing").as_uri()
    done = subprocess.run(
        [BIN / program, *words], cwd=folder, env=env, capture_output=True, text=True, timeout=300
    )
    output = text_of_report(done.stdout) if done.stdout.startswith("<!doctype") else done.stdout
    output += "".join(f"! {line}\n" for line in done.stderr.splitlines())
    output = rounded(output.replace(str(folder), "DIR").replace(f"{BIN}/", ""))
    output = shortened(re.sub(r" +$", "", output, flags=re.M), MOST_BYTES)
    return f"$ {command}\n{output}" + (f"[exit {done.returncode}]\n" if done.returncode else "")


@pytest.mark.parametrize("file", sorted(GOLDEN.glob("*.txt")), ids=lambda file: file.stem)
def test_the_programs_print_what_was_recorded(tmp_path, file):
    folder = shutil.copytree(GOLDEN / "inputs", tmp_path.resolve() / "inputs")
    database = lzma.decompress((GOLDEN / "results.db.xz").read_bytes())
    (folder / "home/results.db").write_bytes(database)

    recorded = file.read_text()
    commands = re.findall(r"^\$ (.*)", recorded, re.M)
    assert commands
    printed = "\n".join(transcript(command, folder) for command in commands)
    if os.environ.get("TRAINBENCH_RECORD"):
        file.write_text(printed)
    elif printed != recorded:
        lines = (text.splitlines() for text in (recorded, printed))
        changes = difflib.unified_diff(*lines, file.name, "printed now", lineterm="")
        pytest.fail("\n".join(changes), pytrace=False)
