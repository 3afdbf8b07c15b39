"""Executes each notebook, shortened, in a real kernel. Select with `pytest -m notebooks`."""

import ast
import re
from pathlib import Path

import nbformat
import pytest

FOLDER = Path(__file__).parents[1] / "notebooks"
SHORT = {"EPISODES": 1}  # every other parameter counts steps
SHORT_STEPS = 320
SHOWN = {
    "1_quick_start": {"bars": 1, "plots": 1, "videos": 1},
    "2_iqn_and_risk": {"bars": 3, "plots": 3, "videos": 0},
    "3_naf": {"bars": 1, "plots": 2, "videos": 1},
    "4_your_model_and_environment": {"bars": 2, "plots": 1, "videos": 1},
    "5_tf_agents_loop": {"bars": 1, "plots": 1, "videos": 0},
    "6_atari": {"bars": 2, "plots": 3, "videos": 1},
}
NAMES = sorted(path.stem for path in FOLDER.glob("*.ipynb"))
BAR = re.compile(r" *\d+%\|.*")


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def shorten(notebook):
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    names = [assignment.targets[0].id for assignment in ast.parse(cell.source).body]
    cell.source = "\n".join(f"{name} = {SHORT.get(name, SHORT_STEPS)}" for name in names)


def stderr(cell):
    return "".join(output.text for output in cell.outputs if output.get("name") == "stderr")


@pytest.mark.parametrize("name", NAMES)
def test_notebook_is_valid_and_stores_no_outputs(name):
    notebook = read(name)
    nbformat.validate(notebook)
    assert not any(cell.outputs or cell.execution_count for cell in code_cells(notebook))


def test_every_notebook_starts_with_the_same_install_cell():
    assert list(SHOWN) == NAMES
    (source,) = {code_cells(read(name))[0].source for name in NAMES}
    assert '%pip install --quiet "{SOURCE}"' in source


@pytest.mark.notebooks
@pytest.mark.parametrize("name", NAMES)
def test_notebook_runs_and_shows_its_progress_plots_and_videos(name, tmp_path, monkeypatch):
    import nbclient  # only those who run the notebooks need it

    for variable in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER", "TF_CPP_MIN_LOG_LEVEL"):
        monkeypatch.delenv(variable, raising=False)  # a user's kernel has none of them
    notebook = read(name)
    shorten(notebook)
    nbclient.NotebookClient(notebook, timeout=300).execute(cwd=tmp_path)

    cells = code_cells(notebook)
    assert not cells[0].outputs, "tfvalue is importable, so nothing should be installed"
    shown = [output.get("data", {}) for cell in cells for output in cell.outputs]
    assert SHOWN[name] == {
        "bars": sum("100%|" in stderr(cell) for cell in cells),
        "plots": sum("image/png" in data for data in shown),
        "videos": sum("data:image/gif" in data.get("text/html", "") for data in shown),
    }
    if name != "5_tf_agents_loop":  # TF-Agents' own parts print warnings of their own
        lines = [line for cell in cells for line in stderr(cell).splitlines()]
        assert [line for line in lines if line.strip() and not BAR.fullmatch(line)] == []
