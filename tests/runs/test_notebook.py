import json

import matplotlib.pyplot as plt
from run_tools import ROOT


def test_the_first_notebook_trains_plots_loads_and_acts():
    plt.switch_backend("agg")
    notebook = json.loads((ROOT / "notebooks/first_run.ipynb").read_text(encoding="utf-8"))
    names = {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert [line.get_label() for line in names["axes"].lines] == ["training", "evaluation"]
    assert names["episode_return"] > 150  # Random actions last about 22 steps.
    plt.close("all")
