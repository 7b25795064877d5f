"""The folder that the acceptance leaves: verdicts, figures and a summary."""

from __future__ import annotations

import collections
import datetime
import json
from pathlib import Path
from typing import Any

Result = dict[str, Any]


def summary_of(name: str, stage: Result) -> str:
    counts = collections.Counter(test["verdict"] for test in stage["tests"])
    counted = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
    lines = [f"{name:10} {stage['verdict']:36} {stage['seconds']:4.0f} s  {counted}".rstrip()]
    by_cause = collections.defaultdict(list)
    for test in stage["tests"]:
        if test["verdict"] in ("failed", "skipped"):
            by_cause[test["verdict"], test["detail"]].append(test["test"].split("/")[-1])
    for (verdict, detail), names in sorted(by_cause.items()):
        lines.append(f"  {verdict}, {detail}:")
        lines += [f"    {test}" for test in names]
    return "\n".join(lines)


class Results:
    """Earlier stages stay for as long as the same things are tested."""

    def __init__(self, folder: Path, names: list[str]) -> None:
        self._folder, self._names = folder, names
        self._file = folder / "verdicts.json"
        self.tested: Result = {}
        self.stages: dict[str, Result] = {}
        (folder / "logs").mkdir(parents=True, exist_ok=True)
        if not self._file.exists():
            return
        try:
            earlier = json.loads(self._file.read_text())
            self.tested, self.stages = dict(earlier["tested"]), dict(earlier["stages"])
            self._summary()
        except (ValueError, KeyError, TypeError):
            raise OSError(f"{self._file} is damaged, so delete it") from None

    def record(self, tested: Result, name: str, stage: Result) -> None:
        if tested != self.tested:
            self.tested, self.stages = tested, {}
        now = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        self.stages[name] = {"at": now} | stage
        draft = self._file.with_suffix(".part")
        draft.write_text(json.dumps({"tested": tested, "stages": self.stages}, indent=1))
        draft.replace(self._file)
        tests = [test for it in self.stages.values() for test in it["tests"]]
        figures = {key: value for test in tests for key, value in test.get("figures", {}).items()}
        (self._folder / "figures.json").write_text(json.dumps(figures, indent=1))
        (self._folder / "summary.txt").write_text(self._summary())

    def conclusion(self, names: list[str]) -> tuple[bool, str]:
        """Whether these stages pass, and a sentence that says so."""
        verdicts = {name: self.stages.get(name, {}).get("verdict", "not run") for name in names}
        if open_stages := [name for name, it in verdicts.items() if not it.startswith("passed")]:
            return False, f"Not accepted: {', '.join(open_stages)} did not pass."
        if self.tested["device"] == "cuda" and not self.tested["GPUs"]:
            return False, "Not accepted: no GPU was tested. For a CPU node, give --device cpu."
        tests = [test for name in names for test in self.stages[name]["tests"]]
        skipped = sorted({test["detail"] for test in tests if test["verdict"] == "skipped"})
        verdict = "Accepted" if len(names) == len(self._names) else "These stages passed"
        return True, verdict + (
            f", except for what was skipped ({'; '.join(skipped)})." if skipped else "."
        )

    def _summary(self) -> str:
        lines = [f"{key}: {value or 'none'}" for key, value in self.tested.items()] + [""]
        for name in self._names:
            stage = self.stages.get(name)
            lines.append(summary_of(name, stage) if stage else f"{name:10} not run")
        return "\n".join([*lines, "", self.conclusion(self._names)[1], ""])
