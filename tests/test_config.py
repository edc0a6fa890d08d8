"""Settings: composing them, refusing them, and reading users' files."""

import sys
from itertools import product

import pytest
from hydra import compose, initialize_config_dir
from support import ALGORITHMS, config

import trunclab
from trunclab.cli import sweep, train
from trunclab.presets import CONF, from_omegaconf
from trunclab.study import study
from trunclab.study.cell import Cell

OPTIONS = [
    f"{path.parent.name}={path.stem}"
    for path in sorted(CONF.glob("*/*.yaml"))
    if path.name != "gym.yaml"
]


@pytest.mark.parametrize("option", OPTIONS)
def test_every_option_composes_the_same_with_and_without_hydra(option):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        composed = from_omegaconf(compose("config", [option]))
    if option in ("experiment=ablation", "experiment=search"):
        with pytest.raises(trunclab.TrunclabError, match="is a sweep"):
            trunclab.make_config(option)
    else:
        assert composed == trunclab.make_config(option)
    assert Cell.checked(composed).name.count("-") == 3


def test_the_default_is_the_posts_protocol():
    settings = trunclab.make_config()
    assert (settings.env.id, settings.env.time_limit) == ("CartPole-v1", 200)
    assert (settings.truncation_mode, settings.seeds) == ("bootstrap", tuple(range(20)))
    assert settings.reward.function.endswith("shaped")
    assert [trunclab.make_config(algo=name).algo.name for name in ALGORITHMS] == ALGORITHMS


def test_another_task_gets_its_own_reward_and_limit():
    settings = Cell.checked(trunclab.make_config("env=gym", "env.id=Acrobot-v1")).config
    assert (settings.reward.function[-6:], settings.env.time_limit) == ("native", 500)


def test_cell_names_are_plain_and_differ_whenever_settings_do():
    grid = product(["ALE/Pong-v5", "../..", "a:Ü b"], ["[32,32]", "[3,232]"], ["1e-3", "2e-3"])
    names = [
        config("env=gym", f"env.id={i}", f"algo.hidden={h}", f"train.lr={r}").cell
        for i, h, r in grid
    ]
    assert len(set(names)) == 12
    assert all(name.isascii() and name.replace("-", "").isalnum() for name in names)
    assert config("train.gamma=1").cell == config("train.gamma=1.0", "seeds=7").cell


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run the command up to the point where training would start."""

    class Ready(BaseException):
        pass

    def ready(cells, out, *_):
        raise Ready([cell.config for cell in cells], out)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["train.py", *arguments])
        monkeypatch.setenv("HYDRA_FULL_ERROR", "0")
        try:
            train.main()
        except Ready as reached:
            return reached.args
        except SystemExit as stop:
            return stop.code, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(study, "run_study", ready)
    monkeypatch.setattr(sweep, "outcomes", [])
    return run


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train.lrr=1", "train.lrr is not a setting"),
        ("+train.lrr=1", "train.lrr is not a setting"),
        ("env.kwargs.is_slippery=false", "write +env.kwargs.is_slippery"),
        ("algo=dqm", "the options are d3qn, ddqn, dqn, dueling"),
        ("train.lr=-1", "train.lr=-1: must be greater than 0"),
        ("train.lr=nan", "train.lr=nan: must be a finite number"),
        ("train.gamma=1.5", "train.gamma=1.5: must be less than or equal to 1"),
        ("train.rounds=true", "train.rounds=True: must be a number"),
        ("train.collect=epoch", "must be episode, or 1 to 65536 steps"),
        ("train.optimizer=rmsprop", "must be 'sgd' or 'adam'"),
        ("train.buffer_size=100", "train.buffer_size=100 must be at least train.warmup=500"),
        ("-m train.lr=0.1,0", "train.lr=0: must be greater than 0"),
        ("seeds=[1,2,1]", "1 is repeated"),
        ("seeds=1000000000000", "a count from 1 to 10000"),
        ("seed=-1", "seed=-1: must be one whole number"),
        ("-m seed=range(0,1000000000)", "at most 2000 cells"),
        ("truncation=maybe", "must be on or off"),
        ("truncation=on truncation_mode=drop", "conflicts with truncation_mode=drop"),
        ("truncation=off truncation_mode=bootstrap", "conflicts with truncation_mode=bootstrap"),
        ("env.id=Acrobot-v1", "use env=gym env.id=Acrobot-v1"),
        ("env=gym", "give exactly one of env.id and env.factory"),
        ("-m out=a,b", "out must be the same folder"),
        ("algo.hidden=[1,", "cannot read algo.hidden=[1,"),
        ("--config-dir=absent", "not found"),
    ],
)
def test_bad_settings_are_refused_in_a_line_or_two(cli, tmp_path, arguments, message):
    status, output = cli(*arguments.split())
    assert status == 2
    assert message in output
    assert len(output.splitlines()) <= 2
    assert not list(tmp_path.iterdir())


def test_every_spelling_of_the_switch(cli):
    cells, _ = cli("-m", "truncation=on,off,ON,False,true")
    assert "".join(cell.truncation_mode[0] for cell in cells) == "btbtb"


def test_the_ablation_sweeps_four_modes(cli):
    modes = [cell.truncation_mode for cell in cli("experiment=ablation")[0]]
    assert modes == ["bootstrap", "zero_target", "fail_reward", "terminal"]


@pytest.mark.parametrize("key", ["out", "hydra.run.dir", "hydra.sweep.dir"])
def test_each_way_to_name_the_folder(cli, tmp_path, key):
    assert cli(f"{key}=here")[1] == tmp_path / "here"
    assert cli()[1].parent == tmp_path / "outputs"


MINE = """# @package _global_
defaults:
  - override /truncation: off
  - override /env: acrobot

train:
  lr: 2e-3  # größer
  optimizer: SGD
"""


@pytest.mark.parametrize(
    "saved",
    [
        MINE.encode(),
        MINE.replace("\n", "\r\n").encode("utf-8-sig"),
        MINE.encode("utf-16"),
        ("\n# My notes.\n\n" + MINE + "\n\n").encode(),
    ],
)
def test_a_users_file_reads_the_same_however_it_was_saved(cli, tmp_path, saved):
    (tmp_path / "mine" / "experiment").mkdir(parents=True)
    (tmp_path / "mine" / "experiment" / "fast.yaml").write_bytes(saved)
    (cell,), _ = cli("--config-dir=mine", "experiment=fast")
    assert (cell.env.id, cell.truncation_mode) == ("Acrobot-v1", "terminal")
    assert (cell.train.lr, cell.train.optimizer) == (0.002, "sgd")


@pytest.mark.parametrize("saved", [MINE.encode("latin-1"), b"train:\n\tlr: 1\n", b"a: 1\na: 2\n"])
def test_an_unreadable_file_is_named(cli, tmp_path, saved):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "fast.yaml").write_bytes(saved)
    status, output = cli("--config-dir=.", "experiment=fast")
    assert status == 2
    assert "fast.yaml is not YAML" in output


def test_help_shows_groups_and_commands(cli):
    status, output = cli("--help")
    assert status == 0
    assert "algo: d3qn, ddqn, dqn, dueling" in output
    assert "python train.py -m algo=dqn,ddqn,dueling,d3qn truncation=on,off" in output


def test_an_unwritable_folder_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(trunclab.TrunclabError, match=r"cannot write .*file/out"):
        trunclab.train(config(), tmp_path / "file" / "out")
