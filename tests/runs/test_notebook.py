"""The notebooks, in a real kernel. They share one, as a researcher's cells would."""

import json
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook
from run_tools import PPO, ROOT

SMALL = list(PPO[1:])


def cells_of(name):
    return nbformat.read(ROOT / f"notebooks/{name}.ipynb", 4).cells


def executed(*parts):
    """What the parts that are text print, as JSON, and the outputs of all cells."""
    cells = [c for p in parts for c in ([new_code_cell(p)] if isinstance(p, str) else p)]
    notebook = NotebookClient(new_notebook(cells=cells), timeout=600).execute(cwd=Path.cwd())
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    checks = [cell.outputs for cell in notebook.cells if cell.source in parts]
    texts = ["".join(each.text for each in own if each.get("name") == "stdout") for own in checks]
    return [json.loads(text.splitlines()[-1]) for text in texts], outputs


def shown(expression):
    return f"import json; print(json.dumps({expression}))"


@pytest.mark.slow
def test_each_notebook_runs_and_learns(monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # Importing EnvPool sets it.
    in_workers = (
        f"own = [*{SMALL}, 'env.id=thermostat', 'model.id=gated']\n"
        "own += ['env.transforms=[{_target_: __main__.Centred}]']\n"
        "swept = tx.sweep('ppo', *own, 'seed=range(1)', jobs=2)[0]\n"
    )
    (first, (own, is_same), (new, modes), rates), outputs = executed(
        cells_of("first_run"),
        shown("episode_return"),
        cells_of("own_env_and_model"),
        in_workers + shown("[scores, swept.eval_return == tx.train('ppo', *own).eval_return]"),
        cells_of("new_algorithm"),
        shown("[result.eval_return, result.summary['compile']]"),
        cells_of("sweep_and_report"),
        shown("[result.eval_return for result in results]"),
    )
    assert first > 150  # Random actions last about 22 steps.
    assert own["10"] > max(-10, own["0"])  # Doing nothing scores about -210.
    assert is_same
    assert (new > 100, modes["update"]) == (True, "traced")
    assert sum(rates[3:]) > sum(rates[:3])
    kinds = [kind for output in outputs for kind in output.get("data", ())]
    assert kinds.count("image/png") >= 3
    assert kinds.count("application/vnd.jupyter.widget-view+json") >= 3  # the progress bars


def test_the_new_algorithm_has_under_sixty_lines():
    code = [cell.source for cell in cells_of("new_algorithm") if cell.cell_type == "code"]
    assert len("\n".join(code).splitlines()) < 60


@pytest.mark.slow
@pytest.mark.parametrize("placed", ["env.workers=2", "collector=process", "collector=ray"])
def test_what_cells_define_reaches_the_workers_of_a_run(placed):
    definitions = [c for c in cells_of("own_env_and_model") if "class " in c.source]
    own = ["env.id=thermostat", "model.id=gated", "env.transforms=[{_target_: __main__.Centred}]"]
    (frames,), _ = executed(
        definitions, shown(f"tx.train('ppo', *{[*SMALL, *own, placed]}).frames")
    )
    assert frames == 256
