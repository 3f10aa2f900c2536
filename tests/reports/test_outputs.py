"""The page, the figures and the tables."""

import csv
import os
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from report_tools import store, store_seeds
from run_tools import ROOT

from torchrl_ext import UsageError
from torchrl_ext.cli import main
from torchrl_ext.reports import report

AWKWARD = r"=1+1 <b>|$\x_{%&"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    store_seeds(folder / "a", [2, 4, 6, 100], recipe=AWKWARD, env=AWKWARD)
    store_seeds(folder / "b", [-4, -2], recipe="_sac", env=AWKWARD)
    store(folder / "<i>", 80, seed=2, recipe="_sac", env=AWKWARD, finished=False)
    return report(folder)


def written(made, name):
    return (made.path.parent / "report_files" / name).read_bytes()


def test_the_page_is_self_contained_and_names_stay_text(made):
    for html in (made.path.read_text(encoding="utf-8"), made._repr_html_()):
        page = Page(html)
        assert [link[:15] for link in page.links] == ["data:image/png;"] * 5
        assert not page.tags & {"b", "i", "script", "link"}
        assert all(words in page.text for words in (AWKWARD, "<i>", "2 of 3", "1 unfinished"))
        assert str(made.path.parent) not in html
    assert "html" not in Page(made._repr_html_()).tags


def test_each_figure_is_a_pdf_and_a_png(made):
    assert len(made.figures) == 5
    for name in made.figures:
        assert written(made, f"{name}.png").startswith(b"\x89PNG")
        assert written(made, f"{name}.pdf").startswith(b"%PDF")
        assert b"/Type3" not in written(made, f"{name}.pdf")


def test_curves_pool_the_finished_seeds_and_show_the_others_apart(made):
    for name, x in (("curves_frames", [50, 100]), ("curves_seconds", [2, 4])):
        figure = made.figures[name]
        best, unfinished, worst, *_ = figure.axes[0].lines
        assert list(best.get_xdata()) == x
        assert best.get_ydata() == pytest.approx([2.5, 5])
        assert worst.get_ydata() == pytest.approx([-1.5, -3])
        assert (list(unfinished.get_ydata()), unfinished.get_linestyle()) == ([40, 80], ":")
        names = [text.get_text() for text in figure.legends[0].texts]
        assert names == [AWKWARD, "_sac", "unfinished run"]
    assert made.figures["scores"].axes[0].get_yticklabels()[1].get_text() == "_sac, n=2 of 3"


def test_the_tables_keep_names_as_text(made):
    best, worst = csv.DictReader(written(made, "table.csv").decode().splitlines())
    assert (best["setting"], best["iqm"], worst["iqm"]) == (f"'{AWKWARD}", "5", "-3")
    name = r"=1+1 \<b\>\|\$\\x\_{%\&"
    last = written(made, "table.md").decode().splitlines()[-1]
    assert last == rf"| {name} | \_sac | 2 of 3 | −3.000 |  | −3.000 | 100 | 4.0 |"
    latex = written(made, "table.tex").decode()
    assert r"=1+1 \textless{}b\textgreater{}\textbar{}\$\textbackslash{}x\_\{\%\& & " in latex
    assert r" & \_sac & 2 of 3 & $-$3.000 &  & $-$3.000 & 100 & 4.0 \\" in latex


def test_real_runs_without_evaluations_along_the_way_show_training_returns(train):
    small = ("frames=256", "env.num_envs=2", "rollout_steps=32", "batch_size=64", "epochs=1")
    results = [train("ppo", *small, "compile=false", f"seed={n}", f"out=r/{n}") for n in (0, 1)]
    made = report("r")
    assert made.table.iqm[0] == pytest.approx(sum(each.eval_return for each in results) / 2)
    assert made.figures["curves_frames"].axes[0].get_ylabel() == "Training return"


def test_a_report_replaces_its_own_files_and_no_others(capsys):
    shutil.copytree(ROOT / "tests/runs/format_1", "r")
    Path("r/report.html").write_text("mine")
    with pytest.raises(UsageError, match="not an earlier report"):
        report("r")
    assert Path("r/report.html").read_text() == "mine"
    Path("o/report_files").mkdir(parents=True)
    for name in ("scores.pdf", "mine.txt"):
        Path("o/report_files", name).touch()
    for _ in range(2):
        main(["report", "r", "--out", "o"])
    assert "probes:Match sac 0 of 1" in " ".join(capsys.readouterr().out.split())
    assert not Path("o/report_files/scores.pdf").exists()
    assert Path("o/report_files/mine.txt").exists()


def test_the_command_imports_no_torch():
    store("r", -5)
    script = (
        "import sys; from torchrl_ext.cli import main;"
        "main(['report', 'r', '--range', 'Cart', '-10', '0']); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert Path("r/report.html").exists()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_the_page(made, tmp_path):
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, f"--user-data-dir={tmp_path}", "--dump-dom", made.path.as_uri()]
    page = Page(subprocess.run(command, capture_output=True, text=True, timeout=60).stdout)
    assert AWKWARD in page.text
    assert not page.tags & {"b", "i"}
