"""Sensors that fail while a run is measured."""

import pytest

from tests.e2e.support import FAKE_NVML


class Sensors:
    """A GPU and a RAPL counter, whose readings a test can change while they are read."""

    def __init__(self, lab):
        self.lab = lab
        root = lab.folder / "root"  # Without proc/, so that other tests' load takes no energy away.
        self.zone = root / "sys/class/powercap/intel-rapl:0"
        self.zone.mkdir(parents=True)
        (self.zone / "name").write_text("package-0")
        (self.zone / "max_energy_range_uj").write_text("100000000")
        self.set(rapl="90000000", nvml="energy_mj=5000000")
        self.env = {
            "TRAINBENCH_SYSTEM_ROOT": str(root),
            "TRAINBENCH_NVML": str(FAKE_NVML),
            "FAKE_NVML_FILE": str(lab.folder / "nvml"),
            "CUDA_VISIBLE_DEVICES": "0",
        }

    def set(self, rapl, nvml):
        for file, text in ((self.zone / "energy_uj", rapl), (self.lab.folder / "nvml", nvml)):
            file.with_suffix(".tmp").write_text(text)
            file.with_suffix(".tmp").rename(file)


@pytest.mark.parametrize(
    ("rapl", "nvml", "cpu_energy_j", "missing"),
    [
        pytest.param("10000000", "energy_mj=7", 20, {"gpu_energy_j"}, id="wraps"),
        pytest.param("", "error=15", None, {"gpu_energy_j", "gpu_util", "cpu_energy_j"}, id="gone"),
        pytest.param("95000000", "error=4", 5, {"gpu_energy_j", "gpu_util"}, id="forbidden"),
    ],
)
def test_telemetry_that_fails_in_a_run_is_null_with_a_reason(
    lab, rapl, nvml, cpu_energy_j, missing
):
    def samples(least):
        query = "SELECT count(*) FROM telemetry WHERE phase = 'measure' HAVING count(*) >= ?"
        lab.wait_for_rows(query, least)

    sensors = Sensors(lab)
    lab.serve(env=sensors.env)
    run = lab.run_until("measure", "fnn", "--device", "cuda", "--repeat", "1")
    samples(1)
    sensors.set(rapl, nvml)
    samples(3)
    lab.go_on()
    (row,) = lab.ended(run)
    assert (row["state"], row["cpu_energy_j"]) == ("succeeded", cpu_energy_j)
    reasons = lab.read("SELECT name FROM metrics WHERE missing_reason <> '' AND value IS NULL")
    assert missing == {reason["name"] for reason in reasons} - {"cpu_util", "peak_ram_bytes"}
    assert {row[name] for name in missing} == {None}
    assert not lab.read("SELECT * FROM telemetry WHERE cpu_power_w <= 0 OR gpu_power_w <= 0")
