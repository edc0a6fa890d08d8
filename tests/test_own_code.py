"""Users' code and edits mean what they say, and get all that ours gets."""

import re
import shlex
import signal
import sys
from collections import Counter
from dataclasses import replace
from functools import cache
from types import FunctionType
from unittest.mock import patch

import numpy as np
import own_code
import pytest
import torch
from support import QUICK, RAW, ROOT, box_spaces, built, command, config, results, scalars, train

import trunclab
from trunclab.algorithms import dqn, stock_agents
from trunclab.cli.train import main
from trunclab.jit import sealed, tracing
from trunclab.jit.python_state import PythonState
from trunclab.jit.tracing import Trace
from trunclab.nn import Network, NoisyLinear
from trunclab.training.launch import say_once
from trunclab.training.trainer import Trainer

SMALL = ("env=two_goals", "eval.every=null", "train.warmup=16", "train.batch_size=16")
SMALL += ("algo.hidden=[8]", "train.epsilon.rounds=10", "train.gamma=0.5", "train.target_every=3")


def small(*overrides):
    return config(*SMALL, *overrides)


@pytest.fixture(autouse=True)
def _every_note_is_new():
    say_once.cache_clear()


def weights(run):
    stored = torch.load(run / "model.pt", weights_only=True)["weights"]
    return torch.cat([each.ravel() for each in stored.values()])


@pytest.mark.parametrize(
    "overrides",
    [
        "algo=d3qn train.epsilon.rounds=8 replay=prioritized train.lr_decay=0.5",
        "algo=tabular env=two_goals train.epsilon.rounds=8 truncation_mode=time_aware",
        "algo=ppo env=pendulum train.collect=16 ppo.epochs=2 env.time_limit=9",
        "algo=ppo env=two_goals train.collect=16 ppo.epochs=2",
        "algo=sac env=pendulum train.collect=8 env.time_limit=9",
        "algo=td3 env=pendulum train.collect=8 env.time_limit=9",
    ],
)
def test_skipping_our_own_python_changes_no_bit(tmp_path, monkeypatch, caplog, overrides):
    settings = config("train.batch_size=8", "train.gamma=0.5", *overrides.split())
    for name in ("skipped", "run"):
        monkeypatch.setattr(sealed, "is_sealed", lambda _, name=name: name == "skipped")
        monkeypatch.setattr(sealed, "_is_released", lambda *_, name=name: name == "skipped")
        train(tmp_path / name, settings)
    assert results(tmp_path / "skipped") == results(tmp_path / "run")
    assert "one seed at a time" not in caplog.text


def runs_of_python(tmp_path, *overrides):
    """How often it ran for exploring and for updates, in 12 rounds of 10 steps and 3 updates."""
    settings = small("train.collect=10", "train.updates=3", "train.warmup=1", *overrides)
    counts, enter = Counter(), Trace.__enter__

    def counted(trace):
        counts[trace.at] += trace.at.parent is None
        return enter(trace)

    # Made in another module, the counter would itself be a user's code.
    counter = FunctionType(counted.__code__, vars(tracing), closure=counted.__closure__)
    with patch.object(Trace, "__enter__", counter):
        train(tmp_path, settings)
    return [count for count in counts.values() if count][:2]


@pytest.mark.parametrize(
    ("override", "acts", "updates"),
    [
        ("algo=d3qn", 3, 2),  # to compile it, to see whose code it is, and after the first update
        ("algo.network=own_code:of_torchs_layers", 3, 2),
        ("algo.network=own_code:exposed", 120, 36),
        ("algo.network=own_code:Annealing", 120, 36),
        ("algo.network=own_code:hooked", 120, 36),
        ("algo.objective=own_code:expected_sarsa", 13, 36),
        ("algo.agent=own_code:WithRewardModel", 13, 12),  # that model learns once a round
        ("algo.agent=own_code:CountsActs", 120, 36),
    ],
)
def test_python_is_skipped_only_where_none_of_it_is_the_users(tmp_path, override, acts, updates):
    assert runs_of_python(tmp_path, override, "seeds=1", "train.epsilon.rounds=0") == [
        acts,
        updates,
    ]


@pytest.mark.parametrize("words", ["algo=ppo", "algo=sac env=pendulum", "algo=tabular env=maze"])
def test_every_algorithm_of_ours_runs_nothing_but_released_code(tmp_path, monkeypatch, words):
    answers, observe = [], sealed.observed
    monkeypatch.setattr(
        sealed, "observed", lambda work: answers.append(observe(work)) or answers[-1]
    )
    train(tmp_path, config("train.collect=16", "env.time_limit=9", *words.split()))
    assert len(answers) >= 3
    assert all(is_released for _, is_released in answers)


def test_a_global_hook_runs_at_every_call(tmp_path):
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert runs_of_python(tmp_path, "train.epsilon.rounds=0") == [120, 36]


def test_a_layer_that_a_networks_own_train_freezes_stays_frozen(tmp_path):
    run = train(tmp_path, small("algo.network=own_code:Frozen"))[0]
    policy = trunclab.load_policy(run, network=own_code.Frozen)
    assert policy.network.head[1].running_var.tolist() == [1] * 8


@pytest.mark.parametrize(
    ("old", "new", "acts"),
    [
        ("target - q}", "q - target}", 13),
        ("return self.network(observation)", "return 2 * self.network(observation)", 120),
        ("    @property\n    def epsilon", "    @cached_property\n    def epsilon", 120),
    ],
)
def test_an_edited_function_runs_at_every_call(tmp_path, monkeypatch, old, new, acts):
    read = sealed._source
    monkeypatch.setattr(sealed, "_source", lambda module: read(module).replace(old, new))
    for name in ("_is_released", "_is_unedited"):
        monkeypatch.setattr(sealed, name, cache(getattr(sealed, name).__wrapped__))
    assert runs_of_python(tmp_path, "train.epsilon.rounds=0") == [acts, 36]


SGD = ("train.optimizer=sgd", "train.lr=0.01", "train.lr_decay=0", "train.epsilon.end=0")
OUT_OF_STEP = "keeps a state in Python, and its seeds take different numbers of steps"


@pytest.mark.parametrize(
    ("overrides", "why"),
    [
        ("train.loss=own_code:whitened", None),
        ("train.loss=own_code:alternating", None),
        ("algo.objective=own_code:expected_sarsa", None),
        ("algo.objective=own_code:late_branch", None),
        ("algo.objective=own_code:annealed", None),
        ("algo.objective=own_code:with_distributions", None),
        ("algo.network=own_code:Regularised", None),
        ("algo.network=own_code:BatchNormed", None),
        ("algo.network=own_code:Convolving", None),
        ("algo.network=own_code:of_torchs_layers", None),
        ("algo.network=own_code:of_torchs_layers algo.objective=own_code:flattening", None),
        ("algo.network=own_code:Embedded", None),
        ("algo.network=own_code:Pruned", "a hook on a gradient"),
        ("algo.network=own_code:Centred train.collect=episode", None),
        ("algo.agent=own_code:WithRewardModel", None),
        ("train.loss=own_code:through_numpy", r"with numpy\(\)"),
        ("train.loss=own_code:noisy", "draws from a global generator"),
        ("train.loss=own_code:skips_large_errors", r"torch.*a branch does \(.*own_code.py, line"),
        (
            "train.loss=own_code:alternating train.collect=episode train.updates=1",
            OUT_OF_STEP,
        ),
        ("algo.agent=own_code:CountsActs train.collect=episode", OUT_OF_STEP),
        ("algo.agent=own_code:CountsEvaluatedActs eval.every=4", "while it is evaluated"),
        ("algo.objective=own_code:annealed train.collect=episode", "size of its replay buffer"),
        ("algo.objective=own_code:running_mean", "keeps a tensor from one call"),
        ("algo.objective=own_code:gradient_penalty", "a gradient of its own"),
        ("algo.network=own_code:DrawsItsGain", "differs by seed"),
        ("algo.agent=own_code:WithAdam", "torch.optim"),
    ],
)
def test_each_seed_learns_what_plain_torch_does_alone(tmp_path, caplog, overrides, why):
    words = (*SGD, "train.rounds=9", *overrides.split())
    stacked = train(tmp_path / "stacked", small(*words, "seeds=3"))[1]
    assert re.search(why, caplog.text) if why else "one seed at a time" not in caplog.text
    plain = train(tmp_path / "plain", small(*words, "seed=1", "fast=false"))[0]
    torch.testing.assert_close(weights(stacked), weights(plain), rtol=1e-4, atol=1e-5)
    for table in ("episodes.csv", "evaluations.csv"):
        found, wanted = (np.genfromtxt(run / table, delimiter=",") for run in (stacked, plain))
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.loss=torch.nn:PReLU", "has parameters, which nothing would train"),
        ("algo.network=own_code:Aliased", "shares its memory"),
        ("algo.agent=own_code:Swapped", "does not depend on the network"),
        ("train.loss=own_code:averaged replay=prioritized", "must give a loss for each sample"),
        ("train.loss=own_code:broken", "inconsistent tensor size"),
        ("train.loss=own_code:squared +algo.kwargs.scael=2", "algo.kwargs.scael: no agent"),
        ("algo.objective=own_code:expected_sarsa replay=prioritized", "needs an error for each"),
        ("algo.agent=own_code:squared", "must be a subclass of trunclab.Agent"),
        ("algo.agent=own_code:Averager algo.network=own_code:Centred", "no use for algo.network"),
        ("algo.agent=own_code:Averager +averager.ofset=1", "averager.ofset is not a setting"),
        ("algo.agent=own_code:Averager +averager.offset=x", "averager.offset=x: must be"),
        ("algo.agent=own_code:Averager +avg.offset=1", "avg is not a setting"),
        ("truncation_mode=own_code:squared", "must name a trunclab.Mode"),
        ("algo.agent=own_code:Misnamed", "a metric cannot be called 'env_steps'"),
        ("algo.network=own_code:Stacked", "takes `seeds`.*upgrade step is in CHANGELOG.md"),
        ("algo.objective=own_code:stacked", "own_code.py, line.*upgrade step is in CHANGELOG.md"),
    ],
)
def test_code_that_cannot_work_is_stopped_by_name(tmp_path, override, message):
    with pytest.raises(trunclab.TrunclabError, match=message):
        train(tmp_path, small(*override.split()))


def test_old_names_point_to_an_upgrade_step_that_exists():
    with pytest.raises(AttributeError, match="CHANGELOG"):
        trunclab.replayable  # noqa: B018
    with pytest.raises(ImportError, match="CHANGELOG") as error:
        import trunclab.parts as _  # noqa: F401
    assert f"# {str(error.value).split(chr(34))[1]}\n" in (ROOT / "CHANGELOG.md").read_text()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("train.loss=own_code:averaged", "train.loss=mse"),
        ("algo.agent=own_code:Reassigning", "algo.agent=dqn"),
        ("algo.agent=own_code:WithTorchOptim", "algo.agent=dqn"),
        ("algo.network=own_code:Rebinding", "algo.network=own_code:Centred"),
        (
            "algo.network=own_code:NARROW",
            "algo.network=own_code:Tripling algo.hidden=[3] +algo.kwargs.in_place=true "
            "train.loss=own_code:AS_MODULE",
        ),
        ("train.loss=own_code:squared +algo.kwargs.scale=2", "train.lr=0.02"),
    ],
)
def test_two_ways_to_say_the_same_learn_the_same(tmp_path, one, other):
    first, second = (train(tmp_path / w, small(*SGD, *w.split()))[1] for w in (one, other))
    torch.testing.assert_close(weights(first), weights(second), rtol=1e-4, atol=1e-5)
    updates = (trunclab.load_study(tmp_path / w).runs.updates.tolist() for w in (one, other))
    assert next(updates) == next(updates)


def test_a_counter_counts_updates_from_its_start_in_every_stack(tmp_path):
    sgd = ("train.optimizer=sgd", "train.lr_decay=0", "train.updates=1", "train.epsilon.rounds=0")
    five = train(tmp_path / "five", small(*sgd, "train.rounds=6"))[0]
    own_code.calls = 0
    for name in "ab":
        counted = train(tmp_path / name, small(*sgd, "train.loss=own_code:counting"))[0]
        assert own_code.calls == 11
        torch.testing.assert_close(weights(counted), weights(five))


def test_an_edit_to_our_own_code_runs_as_written(tmp_path, monkeypatch):
    plugged = train(tmp_path / "plugged", small("algo.objective=own_code:expected_sarsa"))[0]
    monkeypatch.setattr(dqn, "q_learning", own_code.expected_sarsa)
    assert torch.equal(weights(train(tmp_path / "edited", small())[0]), weights(plugged))
    monkeypatch.undo()
    with pytest.raises(trunclab.TrunclabError, match="source code of trunclab has changed"):
        train(tmp_path / "edited", small("seeds=3"))


def interrupted(out, settings, monkeypatch):
    play_round = Trainer.play_round

    def stop_midway(trainer):
        metrics = play_round(trainer)
        if trainer.done == 6:
            signal.raise_signal(signal.SIGINT)
            trainer.control.stopping = True
        return metrics

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "play_round", stop_midway)
        with pytest.raises(KeyboardInterrupt):
            trunclab.train(settings, out)
    return len(list(out.glob("*/*/checkpoint.npz")))


@pytest.mark.parametrize(
    ("override", "checkpoints"),
    [
        ("train.loss=own_code:counting train.updates=1 train.warmup=24", 2),
        ("train.loss=own_code:noisy", 1),
        ("train.loss=own_code:remembering", 2),
        ("train.loss=own_code:own_generator", 2),
        ("train.loss=own_code:counts_in_a_tensor", 2),
        ("algo.objective=own_code:running_mean", 1),
        ("algo.network=own_code:BatchNormed train.collect=episode", 2),
        ("algo.agent=own_code:Averager", 1),
        ("algo.agent=own_code:WithAdam", 1),
        ("algo.agent=own_code:KeepsAnObject", 2),
    ],
)
def test_a_seed_is_its_own_and_resumes_exactly(tmp_path, monkeypatch, override, checkpoints):
    own_code.calls = 0
    settings = small(*override.split())
    train(tmp_path / "alone", replace(settings, seeds=(0,)))
    assert interrupted(tmp_path / "cut", settings, monkeypatch) == checkpoints
    run = train(tmp_path / "cut", settings)[0]
    alone, cut = results(tmp_path / "alone"), results(tmp_path / "cut")
    assert alone == {key: cut[key] for key in alone}
    assert ("started again" in (run / "run.json").read_text()) == ("KeepsAnObject" in override)


def test_a_plug_in_resumes_in_another_process(tmp_path, monkeypatch):
    words = (*QUICK, *SMALL, "seeds=2", "algo.network=own_code:Regularised")
    assert interrupted(tmp_path, trunclab.make_config(*words), monkeypatch) == 2
    status, output = command(*words, "hydra.launcher.n_jobs=1", f"out={tmp_path}")
    assert status == 0, output
    assert "started again" not in output + next(tmp_path.glob("*/*/run.json")).read_text()


def test_a_policy_keeps_its_networks_counter_and_needs_no_loss(tmp_path):
    run = train(tmp_path, small("algo.network=own_code:Annealing", "train.loss=torch.nn:L1Loss"))[1]
    policy = trunclab.load_policy(run, network=own_code.Annealing)
    assert policy.network.head.calls == trunclab.load_study(tmp_path).runs.updates[1] == 44


def test_an_agents_own_yaml_sets_and_refuses(tmp_path):
    (tmp_path / "algo").mkdir()
    text = "algo: {agent: 'own_code:Averager', ignores: [train.lr]}\naverager: {offset: 3}"
    (tmp_path / "algo" / "mean.yaml").write_text(f"# @package _global_\n{text}")
    assert trunclab.make_config("algo=mean", config_dir=tmp_path).averager.offset == 3
    for algo in ("mean", "td3"):
        with pytest.raises(trunclab.TrunclabError, match=r"has no use for train\.lr"):
            trunclab.make_config(f"algo={algo}", "train.lr=0.5", config_dir=tmp_path)


def test_dropout_and_noise_are_on_in_learning_and_off_in_targets_and_policies(tmp_path):
    run = train(tmp_path, small("algo.network=own_code:Regularised", "+algo.kwargs.width=9"))[0]
    with pytest.raises(trunclab.TrunclabError, match=r"load_policy\(run_dir, network=Regularised"):
        trunclab.load_policy(run)
    with pytest.raises(trunclab.TrunclabError, match="has changed since"):
        trunclab.load_policy(run, network=own_code.AlsoRegularised)
    policy = trunclab.load_policy(run, network=own_code.Regularised)
    assert policy.value(0) == policy.value(0)
    assert trunclab.load_table(tmp_path, "values").value[0] == pytest.approx(policy.value(0), 1e-4)
    agent, x = policy.agent, torch.ones(1, 36)
    agent.network.train()
    assert not torch.equal(agent.network(x), agent.network(x))
    assert torch.equal(agent.target(x), agent.target(x))


def test_an_update_at_every_second_batch_is_logged_whatever_the_warm_up(tmp_path):
    for warmup in (2, 3):
        own = ("algo.agent=own_code:WithRewardModel", "train.collect=1", "train.rounds=502")
        train(tmp_path, small(*own, f"train.warmup={warmup}", "seeds=1", "train.updates=1"))
    assert trunclab.load_table(tmp_path, "training").query("round > 10").fit.notna().all()


def test_a_metric_is_empty_where_it_was_not_given(tmp_path):
    train(tmp_path, small("algo.objective=own_code:late_noise", "seeds=1"))
    given = trunclab.load_table(tmp_path, "training").dropna(subset="is_noisy")
    assert (list(given["round"]), list(given.is_noisy)) == ([9], [1])


def test_a_noisy_layer_has_the_variance_of_its_two_factors():
    torch.manual_seed(0)
    noisy, ones = NoisyLinear(4, 1), torch.ones(1, 4)
    # Each of two factors has a mean square of E|z| = sqrt(2 / pi), and sigma is 1/4.
    variance = (4 * 2 / np.pi + (2 / np.pi) ** 0.5) / 16
    assert torch.cat([noisy(ones)[0] for _ in range(2000)]).var().item() == pytest.approx(
        variance, rel=0.12
    )


def test_a_target_takes_its_networks_buffers():
    agent = built(small("algo.network=own_code:Centred"), box_spaces(3, 2))
    stack = agent.setup.stack
    stack.of(agent.network.head.centre).stored.add_(7)
    stack.activate(np.array([False, True]))
    for _ in range(3):
        agent.target.update()
    assert stack.of(agent.target.network.head.centre).stored[:, 0].tolist() == [0, 7]


def test_a_whole_agent_has_settings_metrics_a_name_and_a_policy(tmp_path):
    own = ("algo.agent=own_code:Averager", "+averager.offset=2", "algo.name=Mean reward", *RAW)
    trunclab.train(config("env=endless", *own), tmp_path)
    run = next(tmp_path.glob("*/seed_0"))
    assert set(trunclab.load_study(tmp_path).runs.algo) == {"Mean reward"}
    training = trunclab.load_table(tmp_path, "training").query("seed == 0")
    assert list(training.paid) == [8 * n for n in training.rounds_seen] == [*range(8, 97, 8)]
    assert scalars(run)["train/paid"][-1] == (96, 96)
    assert trunclab.load_policy(run, agent=own_code.Averager).value(0) == 3


@pytest.mark.parametrize("stored", ["new", "format 1"])
def test_a_policy_never_loads_silently_into_changed_code(tmp_path, monkeypatch, stored):
    run = train(tmp_path, small())[0] if stored == "new" else None
    run = run or next((ROOT / "tests" / "data" / "format_1").glob("*/seed_0"))
    defaults = Network.__init__.__defaults__
    monkeypatch.setattr(Network.__init__, "__defaults__", (0, torch.tanh, *defaults[2:]))
    with pytest.raises(trunclab.TrunclabError, match="the code of dqn has changed"):
        trunclab.load_policy(run)
    assert np.isfinite(trunclab.load_policy(run, allow_source_change=True).value(0))


def test_a_clock_alone_does_not_make_the_deadline_real(tmp_path):
    quick = ("train.rounds=300", "train.target_every=10", "eval.every=null", "seeds=1")
    mode = "truncation_mode=own_code:SEES_BUT_BOOTSTRAPS"
    trunclab.train(trunclab.make_config("env=endless", mode, *quick), tmp_path)
    final = trunclab.load_table(tmp_path, "evaluations").iloc[0]
    assert final.value_predicted == pytest.approx(10, abs=0.1)
    assert max(abs(final.value_bias), final.value_error) < 0.1


RECIPES = re.findall(
    r"Save as `(\w+)\.py`:\s+```python\n(.*?)```\s+```sh\n(.*?)\n```",
    (ROOT / "docs" / "code.md").read_text(),
    re.DOTALL,
)
# Each cell's value. With two equal actions, Munchausen's soft maximum adds tau * log 2 to a step,
# and its bonus takes alpha times that away. HALF ends one step in ten.
SOFT = 0.3 * np.log(2)
ANSWERS = {
    "munchausen": [(1 - 0.5 * SOFT + 0.72 * SOFT) / 0.28, (1 - 0.5 * SOFT + 0.9 * SOFT) / 0.1],
    "normed": [10, 10],
    "sarsa": [1 / (1 - 0.9 * 0.8), 10],
    "halfway": [1 / (1 - 0.9 * 0.9), 10],
}


@pytest.mark.parametrize("name", ANSWERS)
def test_the_manuals_recipes_learn_their_closed_forms(tmp_path, monkeypatch, name):
    code, command = next(recipe[1:] for recipe in RECIPES if recipe[0] == name)
    (tmp_path / f"{name}.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    quick = "seeds=1 train.rounds=250 train.target_every=10 train.batch_size=256 eval.every=null"
    words = [
        *shlex.split(command.replace("two_goals", "endless"))[:-1],
        *quick.split(),
        "hydra.launcher.n_jobs=1",
        "out=study",
    ]
    monkeypatch.setattr("trunclab.analysis.report.MOST_GROUPS_DRAWN", 0)
    monkeypatch.setattr(sys, "argv", words + ["+algo.kwargs.alpha=0.5"] * (name == "munchausen"))
    with pytest.raises(SystemExit) as stop:
        main()
    assert not stop.value.code
    values = trunclab.load_table("study", "evaluations").value_predicted
    assert sorted(values) == pytest.approx(ANSWERS[name], rel=0.04)


def test_our_own_code_is_sealed_as_it_stands():
    """Only a release needs this, so an edit that is under way skips it."""
    if not all(map(sealed._is_unedited, sealed._seals())):
        pytest.skip("the learner was edited since .ci/seal.py")
    assert all(map(sealed.is_sealed, stock_agents().values()))


def test_an_annotation_may_name_what_only_a_type_checker_imports(tmp_path):
    def loss(prediction: Unknown, target: Unknown, scales: tuple[Unknown] = ()):  # noqa: F821
        assert type(scales) is tuple
        return scales[0] * (prediction - target) ** 2

    def paid(step: Unknown):  # noqa: F821
        return step.reward

    with patch.multiple(own_code, create=True, loss=loss, paid=paid):
        words = "train.loss=own_code:loss +algo.kwargs.scales=[1] reward.function=own_code:paid"
        annotated = train(tmp_path / "annotated", small(*words.split()))[0]
    torch.testing.assert_close(weights(annotated), weights(train(tmp_path / "plain", small())[0]))


def test_a_generators_variables_are_part_of_the_python_state():
    def counting():
        count = 0
        while True:
            yield (count := count + 1)

    counter = counting()
    digests = {next(counter) and PythonState(counter).digest for _ in range(3)}
    assert len(digests) == 3
