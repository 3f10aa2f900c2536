import math
from fractions import Fraction
from pathlib import Path

import pytest

import torchrl_ext as tx
from torchrl_ext import registry
from torchrl_ext.cli import main
from torchrl_ext.llm.tasks import Problem, Task, final_number, make_task, same_answer


def task_of(name, **kwargs):
    return make_task({"id": name, "kwargs": kwargs})


def prompts(problems):
    return [problem.prompt for problem in problems]


def nothing(problem, reply):
    return 0


@pytest.mark.parametrize("name", ["arithmetic", "format", "hints"])
def test_held_out_prompts_are_never_trained_on_whatever_the_seed(name):
    held_out = prompts(task_of(name).held_out(10_000))
    assert len(set(held_out)) == len(held_out) >= 150
    for seed in range(3):
        assert not set(prompts(task_of(name).training(seed, 0, 1000))) & set(held_out)


@pytest.mark.parametrize("problems", [lambda rng: str(rng.random()), list("abcdefghij")])
def test_the_stream_depends_on_seed_and_place_alone(problems):
    whole = Task(problems, nothing).training(1, 0, 30)
    assert Task(problems, nothing).training(1, 13, 17) == whole[13:]
    assert Task(problems, nothing).training(2, 0, 30) != whole


def test_a_list_is_split_by_its_prompts_and_walked_in_passes():
    task = Task([*"abcdefghij", *"ABCDEFGHIJ"], nothing)
    held_out = {prompt.lower() for prompt in prompts(task.held_out(99))}
    first, second = prompts(task.training(0, 0, 16)), prompts(task.training(0, 16, 16))
    assert len(held_out) == 2
    assert len(set(first)) == 16
    assert {prompt.lower() for prompt in first} == set("abcdefghij") - held_out
    assert first != second
    assert sorted(first) == sorted(second)
    assert set(prompts(Task("jihgfedcba", nothing).held_out(99))) == held_out


def test_given_held_out_prompts_are_taken_out_of_training():
    task = Task(["a  b", "c"], nothing, held_out=["A b"])
    assert prompts(task.training(0, 0, 3)) == ["c"] * 3


def test_a_task_with_one_prompt_is_refused():
    def split(problems):
        task = Task(problems, nothing)
        return task.training(0, 0, 1), task.held_out(1)

    for problems in (["only"], lambda rng: "only"):
        with pytest.raises(tx.UsageError, match="needs more different ones"):
            split(problems)


def test_arithmetic_states_true_sums():
    for problem in task_of("arithmetic", largest=9, terms=3, operators="+-*").training(0, 0, 50):
        a, sign, b, _, c = problem.prompt.removeprefix("What is ").rstrip("?").split()
        a, b, c = int(a), int(b), int(c)
        assert problem.answer == {"+": a + b + c, "-": a - b - c, "*": a * b * c}[sign]


@pytest.mark.parametrize("name", ["arithmetic", "format", "hints"])
def test_no_constant_or_list_of_answers_passes(name):
    task = task_of(name)
    problems = task.held_out(100)
    answers = [p.answer[1] if name == "format" else str(p.answer) for p in problems]
    assert all(task.score(p, answer) == 1 for p, answer in zip(problems, answers, strict=True))
    for reply in ["", *answers[:20], *(glue.join(answers) for glue in (" ", ", ", "\n", " or "))]:
        assert sum(task.score(problem, reply) for problem in problems) < 10
    assert sum(task.score(problem, problem.prompt) for problem in problems) < 10


def test_format_scores_the_share_of_the_reply_that_was_asked_for():
    task, problem = task_of("format"), Problem("", ("cat", "[cat]"))
    replies = [" [cat]\n", "Yes: [cat]", "cat", "a cat.", "[dog]"]
    assert [task.score(problem, reply) for reply in replies] == [1, 0.5, 0.25, 0.125, 0]


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("23 + 45 = 68.", 68),
        ("It costs $1,000.", 1000),
        ("1,234,567.50", 1234567.5),
        ("18.0", 18),
        ("so 3 - 10 = −7", -7),
        ("-$5", -5),
        ("pages 3-7", 7),
        ("3/4", 0.75),
        ("about .5", 0.5),
        ("#### 18\nQuestion 2", 18),
        (r"\boxed{12} after 3 steps", 12),
        ("#### Step 2\nSo it is 18.", 18),
        (r"\boxed{\frac{1}{2}}", 0.5),
        (r"\boxed{\$1{,}200} in 3 days", 1200),
        ("#### 1. Add them\nSo it is 18.", 18),
        ("#### 2\n\\boxed{12} after 3 steps", 12),
        (r"\boxed{x = 12} after 3 steps", 12),
        (r"\boxed{\frac{-1}{2}}", -0.5),
        (r"\boxed{none} after 3 steps", None),
        ("67, 68", None),
        ("67 or 68", None),
        ("1,2,3", None),
        ("#### 1 2", None),
        ("none", None),
        pytest.param("9" * 10_000, None, id="endless"),
    ],
)
def test_the_final_number(reply, number):
    assert final_number(reply) == (number if number is None else Fraction(number))


@pytest.mark.parametrize(
    ("reply", "answer", "is_same"),
    [
        ("She pays 1000 dollars.", "2 * 500 = <<2*500=1000>>1000\n#### 1,000", True),
        ("18", 18.0, True),
        ("18.00", "18", True),
        ("0.00001", 1e-5, True),
        ("5", "$5.00", True),
        ("180", 18, False),
        ("-18", 18, False),
        ("18, then 20 more", 18, False),
        (" paris. ", "Paris", True),
        ("It is in France.\n#### Paris", "Paris", True),
        ("#### Solution\n\\boxed{\\text{Paris}}", "Paris", True),
        ("0.5", r"\frac{1}{2}", True),
        ("Rome, Paris or Oslo", "Paris", False),
        ("", "...", False),
    ],
)
def test_the_same_answer(reply, answer, is_same):
    assert same_answer(reply, answer) is is_same


@pytest.mark.parametrize("score", [math.nan, math.inf, None, "1", [1]])
def test_a_score_that_is_no_number_names_the_reply(score):
    with pytest.raises(tx.UsageError, match=r"score is .* prompt 'a' and the reply 'oops'"):
        Task("ab", lambda problem, reply: score).score(Problem("a"), "oops")


def test_a_scorer_that_raises_keeps_its_error_and_names_the_reply():
    with pytest.raises(ValueError, match=r"(?s)float.*scoring function raised .* reply 'oops'"):
        Task("ab", lambda problem, reply: float(reply)).score(Problem("a"), "oops")


def test_a_users_task_by_name_and_by_path(monkeypatch, capsys):
    monkeypatch.setattr(registry.tasks, "_registered", {})
    Path("own_tasks.py").write_text(
        "import torchrl_ext as tx\n"
        "from torchrl_ext.llm.tasks import Task\n"
        "@tx.register_task('echo')\n"
        "def echo(size=5):\n"
        "    return Task([(str(n), n) for n in range(size)], lambda p, reply: reply == p.prompt)\n"
    )
    assert len(task_of("own_tasks:echo", size=20).held_out(99)) == 4
    assert task_of("echo").score(Problem("3"), "3") == 1
    main(["list"])
    assert "arithmetic, echo, format, hints, qa, module:factory" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("aritmetic", {}, "Did you mean 'arithmetic'"),
        ("arithmetic", {"larges": 3}, "Did you mean 'largest'"),
        ("arithmetic", {"largest": 0}, "task.kwargs.largest must be a whole number"),
        ("arithmetic", {"operators": "/"}, r"task.kwargs.operators must be .* \+, -, \*"),
        ("format", {"styles": []}, "task.kwargs.styles must be"),
        ("builtins:dict", {}, "returns a Task"),
        ("qa", {}, "path"),
    ],
)
def test_a_mistake_in_the_task_is_named(name, kwargs, message):
    with pytest.raises(tx.UsageError, match=message):
        task_of(name, **kwargs)
