import contextlib
import http.client
import json
import socket
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from env_probes import SPACES
from probes import Const
from run_tools import assert_same_run, command, contents
from team_tasks import Signs

import torchrl_ext as tx
from torchrl_ext.envs import EnvMaker, groups_of, make_env, wire
from torchrl_ext.envs.episodes import IS_INIT
from torchrl_ext.envs.players import RandomPlayer
from torchrl_ext.envs.restarts import LostEpisodesError
from torchrl_ext.serving import EnvServer, server, sessions
from torchrl_ext.training.video import record_video

PPO = ("compile=false", "model.hidden=[8]", "env.num_envs=2", "rollout_steps=16", "frames=64")


@pytest.fixture
def serve():
    with contextlib.ExitStack() as cleanup:

        def start(env_id, token="", **config):
            served = EnvServer({"id": env_id, "kwargs": {}, **config}, token=token)
            cleanup.enter_context(served)
            threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
            cleanup.callback(served.shutdown)
            return served

        yield start


def remote(served, **changes):
    return contextlib.closing(make_env({"suite": "remote", "id": served.address}, **changes))


def post(served, path, body, **headers):
    with contextlib.closing(http.client.HTTPConnection(*served.server_address)) as connection:
        content = body if isinstance(body, bytes) else json.dumps(body)
        connection.request("POST", f"/v1/sessions{path}", content, headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


@pytest.mark.parametrize(
    "config",
    [
        {"id": "env_probes:Strict", "kwargs": {"observes": "everything", "acts": "nested"}},
        {"id": "env_probes:Masked", "kwargs": {"form": "dict"}},
        {"id": "env_probes:ThreeLives", "end_on_life_loss": True},
        {"id": "env_probes:TorchCounter"},
        {"id": "game_probes:Comings", "state": True},
        {"id": "pettingzoo.classic.tictactoe_v3"},
        {"id": "team_tasks:Signs", "state": True, "continuous_actions": True, "max_steps": 4},
        {"id": "balance", "suite": "vmas", "max_steps": 4},
    ],
    ids=lambda config: config["id"],
)
def test_a_served_env_gives_what_it_gives_in_process(serve, config):
    own = {key: config[key] for key in ("kwargs", "suite") if key in config}
    asked = {key: value for key, value in config.items() if key not in {"id", *own}}
    local = make_env(config, seed=3, num_envs=3)
    with remote(serve(config["id"], **own), seed=3, num_envs=3, **asked) as env:
        assert env.specs == local.specs
        assert env.simulator.dialect.options == local.simulator.dialect.options
        now = local.episodes.reset()
        np.testing.assert_equal(env.episodes.reset(), now)
        starts = 0
        for _ in range(12):
            actions = {k: v for g in groups_of(env) for k, v in RandomPlayer(g).act(now).items()}
            after, now = local.episodes.step_and_reset(actions)
            np.testing.assert_equal(env.episodes.step_and_reset(actions), (after, now))
            starts += now[IS_INIT].sum()
        assert starts


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_spaces_are_strict_json(space):
    assert (
        wire.read_space(json.loads(json.dumps(wire.write_space(space), allow_nan=False))) == space
    )


def test_the_token_is_needed_and_is_saved_nowhere(serve, train, monkeypatch, capfd):
    served = serve("CartPole-v1", token="open-sesame")
    overrides = ("env=remote", f"env.id={served.address}", *PPO, "eval.every=32")
    monkeypatch.setenv("TORCHRL_EXT_TOKEN", "wrong")
    with pytest.raises(tx.UsageError, match="needs its token"):
        train("ppo", *overrides)
    monkeypatch.setenv("TORCHRL_EXT_TOKEN", "open-sesame\n")
    for leak in (f"env.id='{served.address}/?token=open-sesame'", "env.kwargs.token=open-sesame"):
        with pytest.raises(tx.UsageError) as refusal:
            train("ppo", *overrides, leak)
        assert "sesame" not in str(refusal.value)
    result = train("ppo", *overrides)
    assert record_video(result.dir, "eval.max_steps=2").stat().st_size > 1000
    assert not any(b"sesame" in content for content in contents(".").values())
    assert "sesame" not in "".join(capfd.readouterr())
    assert served.sessions._sessions == {}


def test_scenarios_reach_the_env(serve):
    config = {"num_envs": 2, "scenario": {"low": 0.25, "high": 0.25}}
    with remote(serve("CartPole-v1"), **config) as env:
        assert env.reset()["observation"].tolist() == [[0.25] * 4] * 2
    refusal = pytest.raises(tx.UsageError, match="422: The scenario sets 'mass'")
    with remote(serve("CartPole-v1"), scenario={"mass": 2}) as env, refusal:
        env.reset()


def test_scenarios_reach_a_pettingzoo_env(serve):
    class Offset(Signs):
        def reset(self, seed=None, options=None):
            self.offset = options["offset"] if options else 0
            return super().reset(seed)

        def observe(self, agent):
            return [self.offset]

    tx.register_env("offset")(Offset)
    with remote(serve("offset"), scenario={"offset": 3}) as env:
        assert env.reset()["agents", "observation"].tolist() == [[[3], [3]]]


def test_successes_come_back_for_a_curriculum(serve):
    class Winning(Const):
        def step(self, action):
            return *super().step(action)[:4], {"is_success": True}

    tx.register_env("winning")(Winning)
    curriculum = {"lessons": [{}, {}], "episodes": 1}
    with remote(serve("winning"), curriculum=curriculum) as env:
        env.reset()
        assert env.simulator.step({("action",): np.array([0])})["success",].tolist() == [[True]]


def test_a_served_table_keeps_its_held_out_rows_from_training(serve):
    Path("rows.csv").write_text("x,y\n" + "".join(f"{row},{row % 2}\n" for row in range(10)))
    served = serve("rows.csv", suite="bandit", kwargs={"label": "y"})
    make, seen = EnvMaker({"suite": "remote", "id": served.address}), []
    for trains in (True, False):
        with contextlib.closing(make(0, 10, trains)) as env:
            (rows,) = env.simulator.reset(np.arange(10)).values()
            seen.append(set(rows.ravel()))
    assert [len(seen[0]), len(seen[1]), len(seen[0] & seen[1])] == [8, 2, 0]


def test_a_session_whose_reply_was_lost_is_ended(serve, monkeypatch):
    def dropped(body):
        raise server.MessageError(502, "A proxy lost the reply.")

    served = serve("probes:Const")
    with remote(served) as env:
        env.reset()
        (session,) = served.sessions._sessions.values()
        monkeypatch.setattr(session, "step", dropped)
        with pytest.raises(LostEpisodesError):
            env.rand_step()
        (successor,) = served.sessions._sessions.values()
        assert successor is not session


def test_sessions_do_not_share_the_global_generators(serve):
    served = serve("run_probes:GloballyRandom")

    def signs(disturbed):
        with remote(served, seed=1) as env, remote(served) as other:
            seen = []
            for _ in range(20):
                seen.append(env.reset()["observation"].item())
                if disturbed:
                    other.set_seed(2), other.reset()
            return seen

    assert signs(disturbed=True) == signs(disturbed=False)


def test_two_servers_share_the_copies_and_must_be_alike(serve):
    one, two, other = serve("CartPole-v1"), serve("CartPole-v1"), serve("Pendulum-v1")
    env = make_env({"suite": "remote", "id": f"{one.address}+{two.address}"}, num_envs=5)
    assert len(env.reset()["observation"].unique(dim=0)) == 5
    held = [[s.simulator.copies for s in each.sessions._sessions.values()] for each in (one, two)]
    assert held == [[3], [2]]
    env.close()
    with pytest.raises(tx.UsageError, match="serve unlike envs"):
        make_env({"suite": "remote", "id": f"{one.address}, {other.address}"}, num_envs=2)


def test_an_idle_connection_that_was_closed_loses_nothing(serve, monkeypatch):
    monkeypatch.setattr(server._Handler, "timeout", 0.5)
    with remote(serve("probes:Const")) as env:
        env.reset()
        assert env.simulator._shares[0].link._socket.recv(1, socket.MSG_PEEK) == b""
        assert env.rand_step()["next", "episode_length"] == 1


def test_bad_requests_are_refused_and_change_nothing(serve, monkeypatch):
    served = serve("probes:Const")
    session = "/" + post(served, "", {"copies": 2})[1]["session"]
    assert post(served, f"{session}/step", {"action": [0, 0]})[0] == 400
    assert post(served, f"{session}/reset", {"copies": [0, 1]})[0] == 200
    for path, body, status, message in [
        ("", {"copies": 10**9}, 400, "from 1 to 16384"),
        ("", b"\x80\x04N.", 400, "JSON object"),
        ("", b"[" * 100_000, 400, "JSON object"),
        ("/gone/step", {}, 404, "no such session"),
        (f"{session}/close", {}, 404, "POST /v1/sessions"),
        (f"{session}/reset", {"copies": [2]}, 400, "from 0 to 1"),
        (f"{session}/step", {}, 400, "lacks action"),
        (f"{session}/step", {"action": [0]}, 400, "needs the shape (2,)"),
        (f"{session}/step", {"action": [0, 2]}, 400, "below 2"),
        (f"{session}/step", {"action": [0, 0.5]}, 400, "no int64"),
        (f"{session}/step", {"action": [0, None]}, 400, "other than numbers"),
        (f"{session}/render", {}, 422, "Const cannot render"),
    ]:
        answer = post(served, path, body)
        assert (answer[0], message in answer[1]["error"]) == (status, True), answer
    assert post(served, "", b"", **{"Content-Length": str(10**12)})[0] == 413
    assert post(served, "", b"", Origin="null")[0] == 403
    monkeypatch.setattr(sessions, "MOST_SESSIONS", 1)
    assert post(served, "", {"copies": 1})[0] == 429
    ends = [post(served, f"{session}/step", {"action": [0, 1]})[1]["truncated"] for _ in range(5)]
    assert ends == ["AAA="] * 4 + ["AQE="]
    monkeypatch.setattr(sessions, "_IDLE_SECONDS", 0)
    assert post(served, "", {"copies": 1})[0] == 200


def test_an_error_in_the_env_ends_the_run_and_not_the_server(serve):
    served = serve("probes:OneLegal")
    with remote(served) as env:
        env.reset()
        with pytest.raises(tx.UsageError, match="AssertionError: an illegal action"):
            env.simulator.step({("action",): np.array([1])})
        assert env.simulator.step({("action",): np.array([0])})["reward",] == 1


def test_a_reply_that_breaks_the_protocol_is_named(serve, monkeypatch):
    with remote(serve("CartPole-v1")) as env:
        monkeypatch.setattr(sessions, "_written", lambda arrays: {"observation": [1, 2]})
        with pytest.raises(tx.UsageError, match=r"its observation has 2 numbers.*\(1, 4\)"):
            env.reset()


def test_mistakes_are_named(capsys):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(tx.UsageError, match=f"No simulator answered at http://{address}"):
            make_env({"suite": "remote", "id": address, "kwargs": {"patience": 0.01}})
    with pytest.raises(tx.UsageError, match=r"needs an env\.id like"):
        make_env({"suite": "remote", "id": "CartPole-v1"})
    for arguments, message in [
        (("CartPole-v1", "--host=0.0.0.0"), "Put a token in TORCHRL_EXT_TOKEN"),
        (("CartPol-v1",), "Did you mean 'CartPole-v1'"),
        (("CartPole-v1", "env.max_steps=5"), "Set env.max_steps in the trainer"),
    ]:
        assert command("serve", *arguments) == 1
        assert message in capsys.readouterr().err


def test_a_run_against_the_serve_command_is_the_run_in_process(train):
    start = f"env.kwargs.command={sys.executable} -m torchrl_ext serve CartPole-v1"
    local = train("ppo", *PPO, "eval.every=32")
    result = train("ppo", "env=remote", "env.id=http://127.0.0.1:0", start, *PPO, "eval.every=32")
    assert_same_run(result.dir, local.dir)
    assert result.eval_return == local.eval_return
