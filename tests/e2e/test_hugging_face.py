"""A config.json as a target: its file, its folder, the cache, and a hub of our own."""

import contextlib
import html
import json
import re
import shlex
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.e2e.support import shared_data

CONFIG = {
    "model_type": "llama",
    "vocab_size": 40,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 8,
}
PARAMETERS = 2 * 40 * 16 + 16 + 2 * (4 * 16 * 16 + 3 * 16 * 24 + 2 * 16)
TOKEN = "hf_notARealToken"
PATH = "/me/tiny-1.5/resolve/main/config.json"
BRIEF = ("--device", "cpu", "--threads", 1, "--steps", 2, "--repeat", 1)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers.get("Authorization")))
        status, headers = self.server.answers.get(self.path, (404, {}))
        body = json.dumps(CONFIG).encode() if status == 200 else b""
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.answers = [], {PATH: (200, {})}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def hub(site):
    theirs = ("HF_", "HUGGINGFACE_", "TRANSFORMERS_")
    site.env = {key: value for key, value in site.env.items() if not key.startswith(theirs)}
    with serving() as server:
        site.env |= {"HF_ENDPOINT": server.url + "/", "no_proxy": "127.0.0.1"}
        site.env["XDG_CACHE_HOME"] = str(site.folder / "xdg")
        yield server


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def parameters(site, target, **env):
    return sum(row["param_count"] for row in site.rows("show", target, env=env))


def test_every_form_of_target_trains_the_same_work(site, hub):
    site.env["HF_TOKEN"] = TOKEN
    write(site.folder / "my model" / "config.json", json.dumps(CONFIG))
    write(site.folder / "saved.yaml", site.cli("show", "my model", "--yaml").stdout)
    rows = site.rows("run", "my model", "saved.yaml,hf:me/tiny-1.5", *BRIEF)
    names = ["hf:me/tiny-1.5", "my model/config.json", "saved.yaml"]
    assert sorted(row["workload"] for row in rows) == names
    assert len({row["work_hash"] for row in rows}) == 1
    assert all(row["samples_per_s"] > 0 for row in rows)
    assert hub.requests == [(PATH, f"Bearer {TOKEN}")]

    (advised,) = site.rows("recommend", "./my model/", "--tokens", "1B")
    assert advised["workload"] == "my model/config.json"

    campaign = rows[0]["campaign_id"]
    again = site.rows("run", "--like", campaign, "--set", "layers=1", "--dry-run")
    assert sorted(row["workload"] for row in again) == names
    assert len(hub.requests) == 1
    page = html.unescape(site.cli("report", "--output", "-").stdout)
    printed = re.search(r"trainbench run 'my model[^<\n]*", page)[0]
    assert (
        sorted(row["workload"] for row in site.rows(*shlex.split(printed)[1:], "--dry-run"))
        == names
    )
    stored = [path.read_bytes() for path in site.home.rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in content for content in stored)


def test_a_campaign_file_finds_configs_beside_it(site, hub):
    write(site.folder / "plans" / "tiny" / "config.json", json.dumps(CONFIG))
    cases = [{"workload": "tiny"}, {"workload": "llama-3.2-1b"}]
    cases += [{"workload": "hf:me/tiny-1.5", "batch": batch} for batch in (1, 2)]
    write(site.folder / "plans" / "plan.json", json.dumps({"cases": cases}))
    names = {row["workload"] for row in site.rows("run", "plans/plan.json", "--dry-run")}
    assert names == {"plans/tiny/config.json", "llama-3.2-1b", "hf:me/tiny-1.5"}
    assert len(hub.requests) == 1


def test_the_cache_comes_before_the_hub(site, hub):
    home = site.folder / "xdg" / "huggingface"
    model = home / "hub" / "models--me--tiny-1.5"
    write(model / "blobs" / "0f", json.dumps(CONFIG | {"vocab_size": 41}))
    write(model / "refs" / "main", "abc123")
    (model / "snapshots" / "abc123").mkdir(parents=True)
    (model / "snapshots" / "abc123" / "config.json").symlink_to("../../blobs/0f")
    elsewhere = {"XDG_CACHE_HOME": str(site.folder / "empty")}
    for target, env in [
        ("hf:me/tiny-1.5", {}),
        ("hf:me/tiny-1.5@abc123", {"HF_HUB_OFFLINE": "1"}),
        ("hf:me/tiny-1.5", elsewhere | {"HF_HOME": str(home)}),
        ("hf:me/tiny-1.5", elsewhere | {"HF_HUB_CACHE": str(home / "hub")}),
        (model, elsewhere),
    ]:
        assert parameters(site, target, **env) == PARAMETERS + 2 * 16
    offline = site.cli("show", "hf:me/tiny-1.5@v2", env={"HF_HUB_OFFLINE": "1"}, status=2)
    assert "is not in the cache" in offline.stderr and "HF_HUB_OFFLINE" in offline.stderr
    assert hub.requests == []


def test_the_stored_token_goes_only_to_the_hub(site, hub):
    write(site.folder / "xdg" / "huggingface" / "token", TOKEN + "\n")
    with serving() as storage:
        hub.answers = {
            "/old/resolve/refs%2Fpr%2F1/config.json": (307, {"Location": PATH}),
            PATH: (302, {"Location": storage.url + PATH}),
        }
        assert parameters(site, "hf:old@refs/pr/1") == PARAMETERS
    assert [token for _, token in hub.requests] == [f"Bearer {TOKEN}"] * 2
    assert storage.requests == [(PATH, None)]


@pytest.mark.parametrize(
    ("answer", "status", "message"),
    [
        ((401, {"X-Error-Code": "GatedRepo"}), 2, "is gated; accept its terms"),
        ((401, {}), 2, "does not exist, or is private or gated"),
        ((404, {"X-Error-Code": "EntryNotFound"}), 2, "has no config.json"),
        ((503, {}), 1, "503); try again"),
    ],
)
def test_a_refusal_of_the_hub_is_explained(site, hub, answer, status, message):
    hub.answers[PATH] = answer
    env = {"HF_TOKEN": TOKEN, "HF_ENDPOINT": hub.url.replace("//", "//me:sesame@")}
    printed = site.cli("run", "hf:me/tiny-1.5", env=env, status=status).stderr
    assert message in printed
    assert TOKEN not in printed and "sesame" not in printed


def test_slips_are_named(site, hub):
    write(site.folder / "adapter" / "adapter_config.json", '{"peft_type": "LORA"}')
    for target, message in [
        ("hf:me/tiny/more", "is no name of a Hugging Face model"),
        ("hf:", "is no name of a Hugging Face model"),
        ("me/tiny", "write hf:me/tiny"),
        ("adapter", "is a folder without a config.json"),
        ("adapter/adapter_config.json", "'model_type' is missing"),
    ]:
        assert message in site.cli("run", target, status=2).stderr
    assert hub.requests == []


def test_show_folds_repeated_layers_only_for_people(site):
    text = site.cli("show", "llama-3.1-8b", "--set", "length=8192").stdout
    assert "the 7 layers above, 31 more times" in text
    assert "or 57,912,852,480 with attention counted in full" in text
    assert len(site.rows("show", "llama-3.1-8b")) == 4 + 32 * 7


def test_published_configs(site):
    configs = shared_data() / "configs"
    counts = {"gpt2": 124_439_808, "distilgpt2": 81_912_576, "SmolLM2-135M-Instruct": 134_515_008}
    assert {name: parameters(site, configs / name) for name in counts} == counts
    refused = site.cli("show", configs / "bert-base-uncased", status=2)
    assert "'model_type' is \"bert\"" in refused.stderr
