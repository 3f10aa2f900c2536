import json
from pathlib import Path

import pytest
from task_tools import TEMPLATE, Scripted, spelling_tokenizer

from torchrl_ext import UsageError
from torchrl_ext.llm import samples
from torchrl_ext.llm.groups import ScoredGroup
from torchrl_ext.llm.rollouts import play
from torchrl_ext.llm.samples import Samples
from torchrl_ext.llm.tasks import Problem
from torchrl_ext.llm.tasks.generated import arithmetic, hints

END = "<end>"


def spelt(generator, group, index):
    """The sequence, with brackets around each token that is trained on."""
    names = generator.tokenizer.convert_ids_to_tokens(group.tokens[index])
    assert all(m in (-100, t) for m, t in zip(group.masks[index], group.tokens[index], strict=True))
    pairs = zip(names, group.masks[index], strict=True)
    return "".join(name if mask == -100 else f"[{name}]" for name, mask in pairs)


def test_one_turn_is_one_call_and_a_group_for_each_problem():
    generator = Scripted(["7", END], "8", "7", "9")
    first, second = play(arithmetic(), [Problem("a", 7), Problem("b", 9)], generator, 2)
    assert (first.scores, second.scores, first.policy_version) == ([1, 0], [0, 1], 7)
    assert spelt(generator, first, 0) == "<user>a<end>\n<assistant>[7][<end>]"
    assert spelt(generator, second, 1) == "<user>b<end>\n<assistant>[9]"
    assert first.inference_logprobs[0] == [1.0] * 5 + [-0.5] * 2
    assert first.messages[0][-1] == {"role": "assistant", "content": "7"}
    assert [(len(prompts), n) for prompts, n in generator.calls] == [(2, 2)]


def test_many_turns_train_on_the_sampled_tokens_alone():
    # Tokenising the text again would join "4" and "2". The second chat's reply is cut short.
    generator = Scripted(["4", "2", END], "99", ["5", "0", END], ["5", "0", END], "x", "1")
    (group,) = play(hints(tries=3), [Problem("q", 50)], generator, 3)
    start = "<user>q<end>\n<assistant>"
    assert [spelt(generator, group, index) for index in range(3)] == [
        f"{start}[4][2][<end>]\n<user>Too low. Try again.<end>\n<assistant>[5][0][<end>]",
        f"{start}[9][9]<end>\n<user>Too high. Try again.<end>\n<assistant>[x]"
        "<end>\n<user>Reply with one number.<end>\n<assistant>[1]",
        f"{start}[5][0][<end>]",
    ]
    assert group.scores == [0.5, 0, 1]
    assert generator.calls[1][0][0] == group.tokens[0][:-3]
    for mask, logprobs in zip(group.masks, group.inference_logprobs, strict=True):
        assert logprobs == [1.0 if label == -100 else -0.5 for label in mask]


def test_a_template_that_rewrites_earlier_replies_changes_no_token():
    generator = Scripted([" ", "1", END], "2", template=TEMPLATE.replace("content", "content|trim"))
    (group,) = play(hints(), [Problem("q", 2)], generator, 1)
    assert "<assistant>[ ][1][<end>]\n<user>Too low" in spelt(generator, group, 0)


def test_a_model_without_a_chat_template_gets_a_plain_one():
    generator = Scripted(["1", END], "2", template=None)
    (group,) = play(hints(), [Problem("q", 2)], generator, 1)
    expected = "User: q\nAssistant:[1][<end>]\nUser: Too low. Try again.\nAssistant:[2]"
    assert spelt(generator, group, 0) == expected


def test_a_chat_that_the_template_refuses_is_named():
    generator = Scripted("1", template="{{ raise_exception('Roles must alternate') }}")
    with pytest.raises(UsageError, match=r"template refuses .*'q'.*: Roles must alternate"):
        play(arithmetic(), [Problem("q", 2)], generator, 1)


def group_saying(*replies):
    return ScoredGroup(
        tokens=[[1]] * len(replies),
        masks=[[1]] * len(replies),
        scores=list(range(len(replies))),
        messages=[[{"role": "assistant", "content": reply}] for reply in replies],
    )


def saved():
    return [json.loads(line) for line in Path("samples.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("text", ["é猫", '=1+1,"\n<b>', "\x1b[2J\x9b\u2028\u202e", "\ud800"])
def test_samples_keep_the_best_and_worst_as_text(text):
    Samples(Path(), 0).add(8, [group_saying("worst", "middling", text)])
    assert [(row["score"], row["messages"][0]["content"]) for row in saved()] == [
        (2, text),
        (0, "worst"),
    ]
    assert Path("samples.jsonl").read_text("utf-8").replace("\n", "").isprintable()


def test_a_resumed_run_saves_what_an_unbroken_one_would():
    first = Samples(Path(), 0)
    for frames in (8, 16, 24):
        first.add(frames, [group_saying("old")])
    with first.path.open("a") as file:
        file.write('{"frames": 3')
    second = Samples(Path(), 16)
    for frames in (16, 24):
        second.add(frames, [group_saying("new")])
    found = [(row["frames"], row["messages"][0]["content"]) for row in saved()]
    assert found == [(8, "old"), (16, "old"), (24, "new")]


def test_samples_stay_bounded_and_cover_the_whole_run(monkeypatch):
    monkeypatch.setattr(samples, "_MOST_BYTES", 300_000)
    log = Samples(Path(), 0)
    for frames in range(400):
        log.add(frames, [group_saying("a" * 100_000, "b")] * 9)
        if frames % 50 == 0:
            log.add(frames, [group_saying("c")], "eval")
        assert log.path.stat().st_size <= 300_000
    for kind in ("train", "eval"):
        assert {row["frames"] // 100 for row in saved() if row["kind"] == kind} == {0, 1, 2, 3}


def test_a_group_without_messages_is_read_with_the_tokenizer():
    tokenizer = spelling_tokenizer()
    tokens = tokenizer.encode("q?ok")
    group = ScoredGroup(tokens=[tokens], masks=[[-100, -100, *tokens[2:]]], scores=[1])
    Samples(Path(), 0).add(1, [group], tokenizer=tokenizer)
    assert saved()[0]["messages"] == [
        {"role": "user", "content": "q?"},
        {"role": "assistant", "content": "ok"},
    ]
