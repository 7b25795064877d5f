"""The token, versions, limits and escaping, and the protocol as a Python client meets it."""

import contextlib
import csv
import io
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.e2e.faults.lab import assert_says
from tests.e2e.protocol import authorised, generated, open_channel
from tests.e2e.site import QUICK, read_proc
from tests.e2e.support import BUILD


@pytest.fixture
def channel(lab):
    lab.coordinator()
    with open_channel(lab.connection_data()) as opened:
        yield opened


def refusal(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value.code().name, caught.value.details()


def test_a_generated_client_submits_a_campaign_and_reads_its_results(lab, channel):
    lab.agent("a")
    pb, token = generated(), authorised(lab.connection_data())
    control = pb.ControlServiceStub(channel)
    sweep = pb.Sweep(workloads=["fnn"], devices=["cpu"], seeds=[1, 2])
    campaign = pb.CampaignRequest(id="python1", repeat=1, sweeps=[sweep])
    for _ in range(2):
        control.Submit(pb.SubmitRequest(campaign=campaign), metadata=token)
    *_, last = control.Watch(pb.WatchRequest(campaign_id="python1"), metadata=token)
    assert (last.state, last.ended_runs) == ("complete", 2)
    sql = "SELECT seed, samples_per_s FROM results WHERE campaign_id = ?1 ORDER BY seed"
    (page,) = control.Query(pb.QueryRequest(sql=sql, parameters=["python1"]), metadata=token)
    assert [(row.values[0].integer, row.values[1].real) for row in page.rows] == [
        (1, pytest.approx(200)),
        (2, pytest.approx(200)),
    ]

    campaign.repeat = 2
    assert refusal(lambda: control.Submit(pb.SubmitRequest(campaign=campaign), metadata=token)) == (
        "INVALID_ARGUMENT",
        "another campaign has the id 'python1'; draw a new one",
    )


def test_the_health_service_answers(channel):
    serving = b"\x08\x01"  # HealthCheckResponse, with status SERVING.
    assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == serving


def test_every_call_needs_the_token(lab, channel):
    services = generated().DESCRIPTOR.services_by_name.values()
    paths = [
        f"/{service.full_name}/{call.name}" for service in services for call in service.methods
    ]
    assert len(paths) >= 8
    token = lab.connection_data()["token"]
    wrong = [authorised({"token": text}) for text in (token[:-1], token[:-1] + "x", token + "0")]
    for path in paths:
        for metadata in (None, *wrong):
            answers = channel.stream_stream(path)(iter([b""]), metadata=metadata)
            assert refusal(answers.__next__)[0] == "UNAUTHENTICATED", path


def test_the_token_stays_in_two_private_files(lab):
    lab.serve()
    run = lab.run_until("measure")
    lab.cli("export", "copy.db")
    token = lab.connection_data()["token"].encode()
    for pid in lab.processes():
        assert token not in read_proc(pid, "cmdline") + read_proc(pid, "environ")
    lab.go_on()
    lab.ended(run)
    holders = {}
    for file in lab.folder.rglob("*"):
        with contextlib.suppress(OSError):
            if token in file.read_bytes():
                holders[file.name] = file.stat().st_mode & 0o777
    assert holders == {"connection.json": 0o600, "credentials.json": 0o600}


@pytest.mark.parametrize("wrong", ["token", "certificate"])
def test_a_wrong_token_or_certificate_is_refused_by_name(lab, wrong):
    lab.kill(lab.coordinator("--home", "other"))
    other = json.loads((lab.folder / "other/connection.json").read_text())
    lab.coordinator()
    file = lab.connection("wrong.json", **{wrong: other[wrong]})
    agent = lab.start_agent("a", "--connect", file)
    assert agent.wait(60) == 1
    for text in (agent.log.read_text(), lab.cli("run", *QUICK, "--connect", file, status=1).stderr):
        assert_says(text, f"the {wrong}", "connection.json")
        assert other["token"] not in text
    assert lab.read("SELECT 1 FROM nodes UNION SELECT 1 FROM campaigns") == []


def test_an_agent_of_another_protocol_version_is_refused(lab, channel):
    pb = generated()
    hello = pb.SessionRequest(hello=pb.Hello(protocol_version=99, name="new", incarnation="1"))
    answers = pb.AgentServiceStub(channel).Session(
        iter([hello]), metadata=authorised(lab.connection_data())
    )
    assert_says(refusal(answers.__next__)[1], "protocol version 99", "same release")
    assert lab.read("SELECT * FROM nodes") == []


def test_a_client_refuses_a_coordinator_of_another_protocol_version(lab):
    lab.coordinator()
    pb = generated()

    class Newer(pb.ControlServiceServicer):
        def Ping(self, request, context):
            return pb.PingResponse(version="9.0.0", protocol_version=99)

    keys = json.loads((lab.home / "credentials.json").read_text())
    pair = (keys["private_key"].encode(), keys["certificate"].encode())
    server = grpc.server(ThreadPoolExecutor(1))
    pb.add_ControlServiceServicer_to_server(Newer(), server)
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    server.start()
    lab.undo.callback(server.stop, None)
    file = lab.connection("newer.json", address=f"127.0.0.1:{port}")
    done = lab.cli("run", *QUICK, "--connect", file, status=1)
    assert_says(done.stderr, "protocol version 99", "use trainbench 9.0.0")


@pytest.mark.parametrize("kind", ["no database", "foreign", "newer"])
def test_a_database_that_is_not_ours_is_refused_and_left_alone(lab, kind):
    file = lab.home / "results.db"
    lab.home.mkdir()
    if kind == "no database":
        file.write_text("a letter\n" * 100)
    else:
        if kind == "newer":
            lab.cli("status")
        with contextlib.closing(sqlite3.connect(file)) as db:
            db.executescript("CREATE TABLE other (x); PRAGMA user_version = 999")
    before = file.read_bytes()
    words = "written by a newer trainbench" if kind == "newer" else "is not a trainbench database"
    coordinator = lab.start("trainbench-coordinator", "--listen", "127.0.0.1:0")
    assert coordinator.wait(60) == 1
    assert_says(coordinator.log.read_text(), words)
    for command in (["results"], ["run", *QUICK], ["export", "copy.db"]):
        assert_says(lab.cli(*command, status=1).stderr, words)
    assert_says(lab.cli("import", file, "--site", "x", "--home", "other", status=2).stderr, words)
    assert file.read_bytes() == before
    file.unlink()


@pytest.mark.parametrize("live", [False, True])
def test_sql_cannot_write_attach_or_load(lab, live):
    lab.home.mkdir()
    if live:
        lab.coordinator()
    for query in (
        "DELETE FROM stored_runs",
        "WITH x AS (SELECT 1) UPDATE stored_campaigns SET name = 'x'",
        "CREATE TEMP TABLE t (x)",
        f"ATTACH '{lab.folder}/made.db' AS x",
        f"VACUUM INTO '{lab.folder}/made.db'",
        "PRAGMA journal_mode = OFF",
        "BEGIN EXCLUSIVE",
        f"SELECT LOAD_EXTENSION('{lab.folder}/absent')",
        "SELECT 1; DROP VIEW results",
    ):
        assert_says(lab.cli("sql", query, status=2).stderr, "not allowed")
    assert not (lab.folder / "made.db").exists()
    assert lab.sql("SELECT * FROM results") == []
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
    refusal = lab.cli("sql", endless, status=2).stderr
    # Under a sanitiser, the bound on time may come first.
    too_slow = BUILD.name.endswith("san") and "took more than 15 s" in refusal
    assert too_slow or "more than 1000000 rows" in refusal, refusal


def test_names_cannot_steer_a_terminal_or_become_formulas(lab):
    name = "=1+1\x1b[2J\x9b\r"
    coordinator = lab.coordinator()
    agent = lab.agent(name, "--tag", name)
    shown = [lab.cli("run", *QUICK, "--name", name).stderr]
    for command in ("agents", "results", "status", "compare"):
        for kind in ("table", "markdown", "csv"):
            shown.append(lab.cli(command, "--format", kind).stdout)
    for text in (*shown, coordinator.log.read_text(), agent.log.read_text()):
        assert "\x1b" not in text
        assert "\x9b" not in text
    assert_says(shown[0], "=1+1\\x1b[2J\\x9b\\x0d")
    (row,) = csv.DictReader(io.StringIO(lab.cli("results", "--format", "csv").stdout))
    assert row["node"][:5] == row["campaign_name"][:5] == "'=1+1"
    assert lab.rows("results")[0]["node"] == name


def test_requests_beyond_the_limits_are_refused(lab, channel):
    pb, token = generated(), authorised(lab.connection_data())
    submit = pb.ControlServiceStub(channel).Submit

    def refused(**campaign):
        request = pb.SubmitRequest(campaign=pb.CampaignRequest(id="large", **campaign))
        return refusal(lambda: submit(request, metadata=token))

    many = range(1, 1001)
    billion = pb.Sweep(workloads=["fnn"], seeds=many, threads=many, limits=many)
    assert_says(refused(sweeps=[billion])[1], "more than 100000 cases")
    assert refused(descriptions={"x": "#" * (5 << 20)})[0] == "RESOURCE_EXHAUSTED"
    listed = ",".join(map(str, many))
    done = lab.cli("run", "fnn", "--seed", listed, "--threads", listed, status=2)
    assert_says(done.stderr, "more than 100000 cases")
    assert lab.read("SELECT * FROM campaigns") == []
