import json
from pathlib import Path

import pytest

import torchrl_ext as tx
from torchrl_ext.llm.tasks.questions import qa

ROWS = [
    {"question": "Two times 500?", "answer": "2*500 = <<2*500=1000>>1000\n#### 1,000"},
    {"question": "Café\u2028prices?", "answer": "18.0"},
    {"question": "Capital of France?", "answer": "Paris"},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
REPLIES = {"Two times 500?": "1000", "Café\u2028prices?": "$18", "Capital of France?": "paris"}


def scores(task):
    problems = [*task.training(0, 0, 9), *task.held_out(9)]
    return {p.prompt: (task.score(p, REPLIES[p.prompt]), task.score(p, "500")) for p in problems}


@pytest.mark.parametrize(
    "data",
    [
        LINES.encode(),
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.rstrip("\n").encode(),
        LINES.replace("\n", "\r\n \r\n").encode(),
        LINES.replace("\n", ",\n").encode(),
        LINES.replace('"question"', '"Question "').replace('"18.0"', "18").encode(),
        LINES.replace('"Paris"', '["Lutetia", "Paris"]').encode(),
        json.dumps(ROWS, indent=2).encode(),
        "".join(json.dumps(row, indent=2) for row in ROWS).encode(),
    ],
    ids=range(10),
)
def test_a_file_as_people_save_it(data):
    Path("qa.jsonl").write_bytes(data)
    assert scores(qa("qa.jsonl", instruction=None)) == dict.fromkeys(REPLIES, (1, 0))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\n", "holds no questions"),
        (LINES.encode()[:-5], "line 3, does not start valid JSON"),
        (b'\n{"problem": "a", "answer": 1}', "line 2 has no 'question'.*one of: problem, answer"),
        (b'{"question": "a", "answer": null}', "line 1: 'answer' must be text or a number"),
        (b'{"question": "a", "answer": NaN}', "line 1: 'answer' must be text or a number"),
        (b'[{"question": "a", "answer": 1}, {"question": "", "answer": 1}]', "item 2: 'question'"),
        (b'{"question": [{"role": "assistant", "content": "1"}], "answer": 1}', "with a reply"),
        (b'"a"', "line 1 is not an object"),
        ('{"question": "é"}'.encode("cp1252"), "save it as UTF-8"),
        pytest.param(b"[" * 100_000, "line 1, does not start valid JSON", id="deep"),
    ],
)
def test_a_bad_file_is_refused_by_line(data, message):
    Path("qa.jsonl").write_bytes(data)
    with pytest.raises(tx.UsageError, match=message):
        qa("qa.jsonl")


def test_a_missing_file_is_not_looked_for_on_the_hub():
    with pytest.raises(tx.UsageError, match=r"Cannot read qa\.jsonl: No such file"):
        qa("qa.jsonl")


def test_own_fields_chats_an_instruction_and_a_held_out_file():
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "1+1?"}]
    Path("a.jsonl").write_text(json.dumps([{"q": chat, "a": 2}, {"q": "2+2?", "a": 4}]))
    Path("b.jsonl").write_text(json.dumps({"q": "2+2?", "a": 4}))
    task = qa("a.jsonl", "b.jsonl", question="q", answer="a", instruction="Digits only.")
    assert task.held_out(9) == [("2+2?\n\nDigits only.", [4])]
    expected = [chat[0], {"role": "user", "content": "1+1?\n\nDigits only."}]
    assert [problem.messages for problem in task.training(0, 0, 2)] == [expected] * 2


def test_a_dataset_laid_out_as_gsm8k_holds_out_its_test_split():
    import datasets

    splits = datasets.DatasetDict(
        train=datasets.Dataset.from_list(ROWS), test=datasets.Dataset.from_list(ROWS[2:])
    )
    splits.save_to_disk("saved")
    readme = "---\nconfigs:\n"
    for subset in ("main", "socratic"):
        readme += f"- config_name: {subset}\n  data_files:\n"
        for split, rows in splits.items():
            readme += f"  - {{split: {split}, path: {subset}/{split}-*}}\n"
            rows.to_parquet(f"gsm/{subset}/{split}-00000-of-00001.parquet")
    Path("gsm/README.md").write_text(readme + "---\n")
    for task in (qa("gsm", subset="main"), qa("saved")):
        assert scores(task) == dict.fromkeys(REPLIES, (1, 0))
        assert [problem.prompt for problem in task.held_out(9)] == ["Capital of France?"]
        assert "Capital of France?" not in {problem.prompt for problem in task.training(0, 0, 9)}
    with pytest.raises(tx.UsageError, match=r"socratic.*task\.kwargs\.subset"):
        qa("gsm")
    with pytest.raises(tx.UsageError, match="Did you mean 'test'"):
        qa("saved", held_out="tset")
