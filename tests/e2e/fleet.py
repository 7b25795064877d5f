"""Real agents whose workers are paced by the test, so that no verdict depends on this machine."""

import json
from pathlib import Path

from tests.e2e.support import FAKE_NVML, wrap_python

PACED_WORKER = Path(__file__).with_name("paced_worker.py")


class Fleet:
    def __init__(self, site, *coordinator_options):
        self.site = site
        self.worker = wrap_python(site.folder / "paced", PACED_WORKER)
        self.plans = {}
        site.coordinator(*coordinator_options)

    def add(self, name, nvml=None, variables=None, options=(), **plan):
        self.plans[name] = self.site.folder / f"plan{len(self.plans)}.json"
        self.pace(name, **{"cuda": bool(nvml), **plan})
        env = {"PACED": str(self.plans[name])}
        if nvml:
            env["FAKE_NVML"] = f"{nvml} host={len(self.plans)}"
            env["LD_LIBRARY_PATH"] = str(FAKE_NVML.parent)
        return self.site.agent(name, "--worker", self.worker, *options, env=env | (variables or {}))

    def pace(self, name, **plan):
        draft = self.site.folder / "draft.json"
        draft.write_text(json.dumps(plan))
        draft.replace(self.plans[name])
