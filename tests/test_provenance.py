"""Results of old and new code never mix, and an edit always takes effect."""

import importlib
import json
import shutil
import subprocess
import sys
import time
import types
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest
from support import ROOT, TESTS, config

import trunclab
from trunclab.study import provenance
from trunclab.study.cell import Cell
from trunclab.study.job import attempt
from trunclab.study.plan import Job
from trunclab.study.reach import Outline

TASK = """
import gymnasium as gym
{head}
class Task(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    calls = []
    def __init__(self, pay=None):
        self.pay = pay
    def reset(self, *, seed=None, options=None):
        return 0, {{}}
    def step(self, action):
        self.calls.append(action)
        {line}
        return 0, float({pay}), False, False, {{}}
"""


def task(pay, head="", line="pass"):
    return TASK.format(pay=pay, head=head, line=line)


READ = "float(__import__('pathlib').Path(__file__).with_suffix('.txt').read_text())"
# Files in which @ stands for what a step pays, and the words that use them.
PROJECTS = {
    "imported module": (
        {"own.py": task("PAY", "from own_pay import PAY"), "own_pay.py": "PAY = @"},
        "env.factory=own:Task",
    ),
    "import in a function": (
        {
            "own/__init__.py": "",
            "own/a.py": task("b.PAY", line="from . import b"),
            "own/b.py": "PAY = @",
        },
        "env.factory=own.a:Task",
    ),
    "registering package": (
        {
            "own/__init__.py": "import gymnasium as gym\n"
            "gym.register('Own-v0', 'own.a:Task', kwargs={'pay': @})",
            "own/a.py": task("self.pay"),
        },
        "env.id=own:Own-v0",
    ),
    "import_module": (
        {
            "own.py": task(
                "pay.PAY", "import importlib", "pay = importlib.import_module('own_pay')"
            ),
            "own_pay.py": "PAY = @",
        },
        "env.factory=own:Task",
    ),
    "gym.make in a factory": (
        {
            "own.py": "import gymnasium as gym\ndef make(): return gym.make('own_id:Own-v0')",
            "own_id.py": "import gymnasium as gym\n"
            "gym.register('Own-v0', 'own_task:Task', kwargs={'pay': @})",
            "own_task.py": task("self.pay"),
        },
        "env.factory=own:make",
    ),
    "data in a constructor": (
        {
            "own.py": task("self.pay") + f"make = lambda: Task({READ})",
            "own.txt": "@",
        },
        "env.factory=own:make",
    ),
    "data at import": (
        {"own.py": task("PAY", f"PAY = {READ}"), "own.txt": "@"},
        "env.factory=own:Task",
    ),
    "data in training alone": (
        {
            "own.py": task(f"{READ} if self.pay > 1000 else 0").replace(
                "return 0, {}", "self.pay = seed; return 0, {}"
            ),
            "own.txt": "@",
        },
        "env.factory=own:Task",
    ),
    "partial reward": (
        {
            "own.py": task(0),
            "own_pay.py": "import functools, own_base\nf = functools.partial(own_base.f, pay=@)",
            "own_base.py": "def f(step, pay): return pay",
        },
        "env.factory=own:Task reward.function=own_pay:f",
    ),
}


@pytest.fixture(autouse=True)
def _forget_what_a_test_defines(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", types.ModuleType("__main__"))
    yield
    gym.registry.pop("Own-v0", None)
    for name in [name for name in sys.modules if name.startswith("own")]:
        del sys.modules[name]


@pytest.fixture
def write(tmp_path, monkeypatch):
    def write(files, pay=1):
        time.sleep(0.02)  # a file's clock is coarse
        for name, text in files.items():
            path, text = tmp_path / "code" / name, text.replace("@", str(pay))
            path.parent.mkdir(exist_ok=True)
            if not path.exists() or path.read_text() != text:
                path.write_text(text)
        importlib.invalidate_caches()

    (tmp_path / "code").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "code")
    return write


def paid(out, words, *more):
    """Each seed's reward in an episode of 5 steps."""
    settings = config("env=gym", "env.time_limit=5", "train.rounds=3", *words.split(), *more)
    episodes = trunclab.load_study(trunclab.train(settings, out)).episodes
    return list(episodes.groupby("seed").shaped_return.mean())


def assert_edit_is_kept_apart(edit, tmp_path, words):
    edit(1)
    assert paid(tmp_path / "a", words, "seeds=1") == [5]
    edit(1)
    assert paid(tmp_path / "a", words) == [5, 5]
    edit(9)
    for seeds in ("seeds=3", "seeds=2"):  # to add to them, and to show them again
        with pytest.raises(trunclab.TrunclabError, match=r"(?s)has changed.*allow_source_change"):
            paid(tmp_path / "a", words, seeds)
    assert paid(tmp_path / "a", words, "seeds=3", "allow_source_change=true") == [5, 5, 45]


@pytest.mark.parametrize("project", PROJECTS)
def test_an_edit_to_a_file_takes_effect_and_is_kept_apart(write, tmp_path, project):
    files, words = PROJECTS[project]
    assert_edit_is_kept_apart(partial(write, files), tmp_path, words)


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (task("@"), "env.factory=__main__:Task"),
        (task("f()", "PAY = {'a': @}\nf = lambda: PAY['a']"), "env.factory=__main__:Task"),
        (task("self.pay") + "gym.register('Own-v0', Task, kwargs={'pay': @})", "env.id=Own-v0"),
        (
            task(0) + "from functools import partial\nf = partial(lambda step, pay: pay, pay=@)",
            "env.factory=__main__:Task reward.function=__main__:f",
        ),
    ],
    ids=["class", "global", "registration", "partial"],
)
def test_an_edit_in_a_notebook_is_kept_apart(tmp_path, cell, words):
    def run_cell(pay):
        exec(cell.replace("@", str(pay)), vars(sys.modules["__main__"]))

    assert_edit_is_kept_apart(run_cell, tmp_path, words)


def test_a_new_or_lost_file_in_a_folder_that_the_task_reads_is_a_change(write, tmp_path):
    total = "sum(float(f.read_text()) for f in Path(__file__).parent.glob('*.txt'))"
    code = task("self.pay", "from pathlib import Path") + f"make = lambda: Task({total})"
    write({"own.py": code, "a.txt": "1"})
    assert paid(tmp_path / "a", "env.factory=own:make") == [5, 5]
    write({"b.txt": "2"})
    with pytest.raises(trunclab.TrunclabError, match=r"b\.txt has changed"):
        paid(tmp_path / "a", "env.factory=own:make seeds=3")
    assert paid(tmp_path / "b", "env.factory=own:make") == [15, 15]
    (tmp_path / "code" / "b.txt").unlink()
    with pytest.raises(trunclab.TrunclabError, match=r"b\.txt has changed"):
        paid(tmp_path / "b", "env.factory=own:make seeds=3")


def test_a_file_that_the_task_writes_is_no_change(write, tmp_path):
    line = "LOG.write_text(LOG.read_text() + '.' if LOG.exists() else '')"
    write({"own.py": task(1, "import pathlib; LOG = pathlib.Path(__file__ + '.log')", line)})
    for seeds in (1, 2, 3):
        assert paid(tmp_path / "a", f"env.factory=own:Task seeds={seeds}") == [5] * seeds


def test_a_model_that_mujoco_reads_is_covered_and_nothing_is_left_behind(
    tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    stock = Path(gym.__file__).parent / "envs/mujoco/assets/half_cheetah.xml"
    model = Path(shutil.copy(stock, tmp_path / "mine.xml"))
    words = f"env.id=HalfCheetah-v5 algo.agent=sac +env.kwargs.xml_file={model} train.gamma=0"
    paid(tmp_path / "a", words)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "mine.xml"]
    assert "WARNING" not in "".join(capfd.readouterr())
    model.write_text(model.read_text().replace("-9.81", "-1.62"))
    with pytest.raises(trunclab.TrunclabError, match=r"the file mine\.xml has changed"):
        paid(tmp_path / "a", words)


def test_running_a_notebooks_task_is_no_edit(tmp_path):
    exec(task(1), vars(sys.modules["__main__"]))
    paid(tmp_path, "env.factory=__main__:Task seeds=1")
    assert sys.modules["__main__"].Task.calls
    assert paid(tmp_path, "env.factory=__main__:Task") == [5, 5]


def test_a_class_from_before_an_edit_is_refused(write, tmp_path):
    write({"own.py": task("@")})
    gym.register("Own-v0", importlib.import_module("own").Task)
    write({"own.py": task("@")}, pay=9)
    with pytest.raises(trunclab.TrunclabError, match=r"own\.Task as it was before"):
        paid(tmp_path / "a", "env.id=Own-v0")


@pytest.mark.parametrize(
    "key", ["train.loss", "algo.network", "algo.objective", "algo.agent", "truncation_mode"]
)
def test_the_learners_plug_ins_are_covered(write, key):
    def fingerprints(pay):
        write({"own.py": "from own_pay import PAY\ndef f(): pass", "own_pay.py": "PAY = @"}, pay)
        return provenance.fingerprints(config(f"{key}=own:f"), ())

    assert fingerprints(1)["own_pay"] != fingerprints(9)["own_pay"]


def test_mending_a_task_that_stored_nothing_needs_no_leave(write, tmp_path):
    write({"own.py": task("1 / @")}, pay=0)
    with pytest.raises(trunclab.TrunclabError, match="division by zero"):
        paid(tmp_path / "a", "env.factory=own:Task")
    write({"own.py": task("1 / @")})
    assert paid(tmp_path / "a", "env.factory=own:Task") == [5, 5]


def test_a_cluster_task_refuses_code_that_was_edited_while_it_waited(write, tmp_path):
    write({"own.py": task("@")})
    cell = Cell.checked(config("env=gym", "env.factory=own:Task", "env.time_limit=5"))
    write({"own.py": task("@")}, pay=9)
    error = attempt(Job(cell, (0,)), tmp_path, owns_process=False, is_elsewhere=True)
    assert "own has changed since this job was submitted" in str(error)


def test_a_finished_study_is_refused_after_an_edit_to_the_learner(tmp_path):
    out = trunclab.train(config("seeds=1"), tmp_path)
    path = next(out.glob("*/seed_0/run.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"sources": [{"trunclab": "0"}]}))
    with pytest.raises(trunclab.TrunclabError, match="trunclab has changed"):
        trunclab.train(config("seeds=1"), tmp_path)


def test_a_study_of_the_first_release_stays_finished(tmp_path, caplog):
    out = shutil.copytree(TESTS / "data" / "format_1", tmp_path / "old")
    stored = {path: path.read_bytes() for path in out.glob("*/seed_*/*")}
    trunclab.train([trunclab.load_config(run) for run in out.glob("*/seed_*")], out)
    assert stored == {path: path.read_bytes() for path in out.glob("*/seed_*/*")}
    assert "stored by trunclab 0.1.0" in caplog.text


def test_an_edit_reaches_the_kernels_that_call_it_with_nowhere_to_write(tmp_path):
    package = tmp_path / "trunclab"
    package.mkdir()
    shutil.copy(ROOT / "src" / "trunclab" / "compiled.py", package)
    head = "from trunclab.compiled import njit\n"
    kernel = "@njit(cache=True)\ndef {}(): return {}\n"
    (package / "outer.py").write_text(
        head + "from trunclab.inner import inner\n" + kernel.format("outer", "inner()")
    )
    (package / "__init__.py").touch()
    (package / "__pycache__").touch()  # a file, so that not even root can write there
    places = {"HOME": str(package / "__pycache__"), "TMPDIR": str(tmp_path)}
    for value in (1, 2):
        (package / "inner.py").write_text(head + kernel.format("inner", value))
        code = f"from trunclab.outer import outer; assert outer() == {value}"
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=places, check=True)
    assert list(tmp_path.glob("trunclab-*/*/outer*.nbi"))


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports came with Python 3.15")
def test_a_notebooks_lazy_import_is_followed_before_its_first_use():
    notebook = {"__name__": "__main__"}
    exec("lazy import own_tasks\ndef paid(step):\n    return own_tasks.Carousel", notebook)
    before = Outline(notebook["paid"])
    notebook["paid"](None)
    assert "own_tasks" in before.modules
    assert before.text == Outline(notebook["paid"]).text
