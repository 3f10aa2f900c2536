"""Bad requests, and callers who may not come in."""

import gzip
import json
import socket

import pytest
from hub_tools import Caller, group, running_hub

from torchrl_ext import cli
from torchrl_ext.errors import UsageError
from torchrl_ext.llm.hub.client import TrainerClient

GZIP = {"Content-Encoding": "gzip"}


def nested(depth):
    return json.dumps(group(1, images="?")).replace('"?"', "[" * depth + "]" * depth).encode()


BAD_GROUPS = [
    ("tokens", {"masks": [[1]], "scores": [1]}),
    ("tokens", group(0)),
    ("tokens", group(1, tokens=[[]], masks=[[]])),
    ("tokens", group(1, tokens=[[1, "two", 3]])),
    ("tokens", group(1, tokens=[[1, -2, 3]])),
    ("tokens", group(1, tokens=[[1, 10**30, 3]])),
    ("tokens", group(9)),
    ("masks[1]", group(2, masks=[[1, 2, 3], [1, 2]])),
    ("masks", group(2, masks=[])),
    ("scores", group(2, scores=[1])),
    ("scores", group(2, scores=[1, float("nan")])),
    ("scores", group(2, scores=[1, "nan"])),
    ("scores", group(2, scores=[1, None])),
    ("scores", json.dumps(group(1, scores=[7.5])).replace("7.5", "1e999").encode()),
    ("inference_logprobs", group(1, inference_logprobs=[[0, 0, -float("inf")]])),
    ("advantages[0]", group(1, advantages=[[0.5]])),
    ("messages", group(1, messages=[[{"role": "user"}]])),
    ("messages", group(1, messages=[[{"role": "user", "content": "\ud800 half"}]])),
    ("env_id", group(1, env_id=-1)),
    ("images", nested(40)),
    ("images", nested(100_000)),
    ("masks", json.dumps(group(1)).encode()[:42]),
    ("UTF-8", json.dumps(group(1, images="?")).encode().replace(b"?", b"\xe9")),
]


def test_a_malformed_group_gets_a_422_that_names_the_field_and_nothing_is_queued(hub):
    hub.begin(8)
    for field, body in BAD_GROUPS:
        text = body if isinstance(body, bytes) else json.dumps(body).encode()
        listed = b"[%b,%b]" % (json.dumps(group()).encode(), text)
        for path, data in (("/scored_data", text), ("/scored_data_list", listed)):
            reply = hub.request("POST", path, data)
            assert (reply.status_code, field in reply.json()["detail"]) == (422, True), reply.text
    assert hub.get("/status")["queue_size"] == 0


def test_a_malformed_registration_names_the_field(hub):
    assert "batch_size" in hub.register(0)["detail"]
    hub.begin(8)
    env = {"desired_name": "a", "weight": 1, "max_token_length": 9, "group_size": 4}
    for field, value in [("group_size", 9), ("min_batch_allocation", 2), ("weight", "nan")]:
        assert field in hub.post("/register-env", env | {field: value})["detail"]
    assert "env_id" in hub.get("/status-env")["detail"]
    assert "step" in hub.get("/batch?step=x")["detail"]


def test_an_oversized_body_is_refused_after_decompression_too(start):
    hub = start(max_body_mb=1)
    text = json.dumps(group(1, images="x" * 2**21)).encode()
    for body, headers in [(text, {}), (gzip.compress(text), GZIP)]:
        reply = hub.request("POST", "/scored_data", body, headers=headers)
        assert reply.status_code == 413
        assert reply.json()["detail"].endswith("1 MiB, the hub's --max-body-mb, in `images`.")


def test_a_small_body_of_millions_of_lists_is_refused(hub):
    reply = hub.request("POST", "/scored_data", b'{"images": [%b[]]}' % (b"[]," * 2_000_000))
    assert (reply.status_code, "`images`" in reply.text) == (413, True)


def test_a_broken_or_unknown_encoding_is_refused(hub):
    packed = gzip.compress(json.dumps(group()).encode())
    for body in (b"plain", packed[:-4], packed + b"more"):
        assert hub.request("POST", "/scored_data", body, headers=GZIP).status_code == 400
    brotli = {"Content-Encoding": "br"}
    assert hub.request("POST", "/scored_data", packed, headers=brotli).status_code == 415


def test_a_web_page_can_neither_wipe_nor_drain_the_hub(hub):
    hub.begin(4)
    hub.send(7)
    pages = [
        {"Origin": "https://example.org"},
        {"Sec-Fetch-Site": "cross-site"},
        {"User-Agent": "Mozilla/5.0"},
        {"Host": "rebound.example.org:8000"},
    ]
    for headers in pages:
        for path in ("/reset_data", "/batch"):
            assert hub.request("GET", path, headers=headers).status_code == 403
    assert hub.request("HEAD", "/reset_data").status_code == 405
    assert hub.batch() == [7]


def test_a_token_is_taken_from_the_variable_or_as_the_addresss_password(tmp_path, monkeypatch):
    with running_hub(tmp_path, token="s3cret") as hub:
        for login, status in [("", 401), ("hub:wrong@", 401), ("hub:s3cret@", 200)]:
            caller = Caller(hub.address.replace("//", f"//{login}"))
            assert caller.request("GET", "/info").status_code == status
        with pytest.raises(UsageError, match="needs its token in TORCHRL_EXT_TOKEN"):
            TrainerClient(hub.address).status()
        with pytest.raises(UsageError, match="address is saved") as refusal:
            TrainerClient(caller.address)
        assert "s3cret" not in str(refusal.value)
        monkeypatch.setenv("TORCHRL_EXT_TOKEN", "s3cret")
        assert TrainerClient(hub.address).status()["queue_size"] == 0


def test_the_command_names_its_mistakes(tmp_path, capsys):
    with running_hub(tmp_path), socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for option, message in [
            ("--host=0.0.0.0", "Put a token in TORCHRL_EXT_TOKEN"),
            (f"--port={port}", "--port): Address already in use"),
            (f"--metrics-port={port}", "--metrics-port): Address already in use"),
            ("--port=70000", "ports run from 0 to 65535"),
            ("--max-groups=0", "--max-groups must be a positive number"),
            (f"--dir={tmp_path / 'hub'}", "another hub is using it"),
        ]:
            with pytest.raises(SystemExit):
                cli.main(["hub", "--port=0", f"--dir={tmp_path / 'other'}", option])
            assert message in capsys.readouterr().err
