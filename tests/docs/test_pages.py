"""What the pages point to is there."""

import re

import pytest
from doc_pages import PAGES, ROOT, prose_of, save_files, text_of

import torchrl_ext as tx
from torchrl_ext.config import recipe_names


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = (ROOT / page).parent / path if path else ROOT / page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_links_and_anchors_lead_somewhere():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\((?!http)(.+?)\)", prose_of(p))]
    assert len(links) > len(PAGES)
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_the_targets_and_scripts_that_are_named_exist():
    text, makefiles = "".join(map(text_of, PAGES)), ("Makefile", "benchmarks/targets.mk")
    targets = re.findall(r"^([\w-]+):", "".join(map(text_of, makefiles)), re.MULTILINE)
    assert set(re.findall(r"(?:^|`)make ([\w-]+)", text, re.MULTILINE)) <= set(targets)
    scripts = re.findall(r"\b(?:benchmarks|sota|tests|torchrl_ext)/[\w/]+\.py", text)
    assert [script for script in scripts if not (ROOT / script).exists()] == []


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES[1:] if f"({page}" not in text_of("README.md")] == []


def test_every_recipe_is_in_the_readme_and_has_an_entry():
    entries = re.findall(
        r"^\| `(\w+)` \|.+`torchrl-ext train \1\b", text_of("docs/recipes.md"), re.M
    )
    assert sorted(entries) == recipe_names()
    assert [name for name in entries if f"`{name}`" not in text_of("README.md")] == []


@pytest.mark.parametrize(
    ("page", "arguments", "least"),
    [
        # Random actions last about 22 steps.
        ("new-algorithm", ["lab/awr.yaml", "frames=8000"], 150),
        # Doing nothing scores about -33.
        pytest.param(
            "own-env",
            ["ppo", "env.id=my_lab.envs:make_reactor", "frames=20000"],
            -8,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_worked_example_learns(page, arguments, least):
    save_files(f"docs/{page}.md")
    assert tx.train(*arguments, "device=cpu", "eval.every=0").eval_return > least
