"""Users' code and edits mean what they say, and get all that ours gets."""

import re
import shlex
import signal
import sys
from dataclasses import replace

import numpy as np
import own_code
import pytest
import torch
from support import ROOT, box_spaces, built, config, continuous_spaces, results, scalars, train

import trunclab
from trunclab import algorithms, parts
from trunclab.algorithms import dqn, find_plugins
from trunclab.cli.train import main
from trunclab.envs.describe import describe
from trunclab.fast import trust
from trunclab.run.stack import Stack
from trunclab.run.trial import judge

SMALL = ("env=two_goals", "eval.every=null", "train.warmup=16", "train.batch_size=16")
SMALL += ("algo.hidden=[8]", "train.epsilon.rounds=10", "train.gamma=0.5", "train.target_every=3")


def small(*overrides):
    return config(*SMALL, *overrides)


def verdict(*overrides):
    settings = small(*overrides)
    return judge(settings, box_spaces(3, 2), find_plugins(settings))


def weights(run):
    stored = torch.load(run / "model.pt", weights_only=True)["weights"]
    return torch.cat([each.ravel() for each in stored.values()])


def test_our_own_code_is_vouched_for():
    assert trust.edits() == [], "run `python -m trunclab.fast.trust`"


@pytest.mark.parametrize(
    ("overrides", "spaces"),
    [
        ("algo=d3qn truncation_mode=time_aware", replace(box_spaces(3, 4), masked=True)),
        ("algo=tabular", describe(small().env).spaces),
        ("algo=ppo", replace(box_spaces(3, 4), masked=True)),
        ("algo=ppo truncation_mode=leak", continuous_spaces(3, 2)),
        ("algo=sac replay=prioritized train.normalize_rewards=true", continuous_spaces(3, 2)),
    ],
)
def test_our_own_code_passes_the_trial(overrides, spaces):
    settings = config("env=gym", "env.id=any", "env.time_limit=5", *overrides.split())
    marked = trunclab.replayable(type("Marked", (algorithms.AGENTS[settings.algo.agent],), {}))
    settings = replace(settings, algo=replace(settings.algo, agent="own:Marked"))
    found = judge(settings, spaces, {"agent": marked})
    assert (found.learns_fast, found.one_at_a_time, found.remarks) == (True, False, [])


@pytest.mark.parametrize(
    ("override", "is_fast", "one_at_a_time", "remark"),
    [
        ("train.loss=own_code:squared", True, False, "mark it @trunclab.replayable"),
        ("train.loss=own_code:marked_squared", True, False, None),
        ("train.loss=own_code:marked_squared fast=false", False, False, None),
        ("train.loss=own_code:counts_for_later", False, False, "changes a default argument"),
        ("train.loss=own_code:counting train.collect=episode", False, True, "changes calls"),
        ("train.loss=own_code:peeking", False, False, "runs as written"),
        ("train.loss=own_code:noisy", False, True, "draws from a generator"),
        ("algo.objective=own_code:stale_sarsa", False, False, "reads the round or a schedule"),
        ("algo.objective=own_code:late_branch", False, False, "reads update.counts"),
        ("algo.objective=own_code:by_fill", False, False, "a replay differed"),
        ("algo.objective=own_code:replayed_sarsa", True, False, None),
        ("algo.objective=own_code:with_distributions", False, False, "runs as written"),
        ("algo.network=own_code:TorchDropout", False, True, "draws from a generator"),
        ("algo.network=own_code:MarkedRegularised", True, False, None),
        ("algo.network=own_code:Centred", True, False, None),
        ("algo.network=own_code:Centred train.collect=episode", True, False, None),
        (
            "algo.agent=own_code:CountsActs train.collect=episode",
            False,
            True,
            "other seeds' episodes",
        ),
        ("algo.agent=own_code:CountsQuietly train.collect=episode", False, True, "episodes are"),
        ("algo.agent=own_code:Patient", False, True, "could not be checked"),
        ("train.loss=own_code:own_generator", False, True, "draws from a generator"),
    ],
)
def test_the_trial_finds_what_may_be_replayed_and_says_why_not(
    override, is_fast, one_at_a_time, remark
):
    before = own_code.calls
    found = verdict(*override.split())
    assert (found.learns_fast, found.one_at_a_time) == (is_fast, one_at_a_time)
    assert remark in found.remarks[0] if remark else not found.remarks
    assert (own_code.calls, own_code.counts_for_later.__defaults__) == (before, ([0],))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.loss=own_code:whitened", "own_code:whitened mixes seeds"),
        ("algo.objective=own_code:by_length", "by_length mixes seeds.*or number"),
        ("algo.agent=own_code:ClipsAll train.grad_clip=1", "ClipsAll mixes seeds"),
        ("train.loss=torch.nn:MSELoss", "must be a function, or an object"),
        ("algo.agent=own_code:Swapped", "does not depend on the network"),
        ("train.loss=own_code:averaged", "a loss for each sample.*mixes seeds"),
        ("algo.network=own_code:SharedNorm", "own_code:SharedNorm mixes seeds"),
        ("algo.network=own_code:SharedNorm +algo.kwargs.width=2", "1.weight has no axis of seeds"),
        ("train.loss=own_code:broken", r"own_code:broken failed.*own_code.py, line"),
        ("train.loss=own_code:squared +algo.kwargs.scael=2", "algo.kwargs.scael: no agent"),
        ("algo.objective=own_code:expected_sarsa replay=prioritized", "needs an error for each"),
        ("algo.agent=own_code:squared", "must be a subclass of trunclab.Agent"),
        (
            "algo.agent=trunclab.algorithms.tabular:Tabular algo.network=own_code:Centred",
            "does not use it",
        ),
        ("truncation_mode=own_code:squared", "must name a trunclab.Mode"),
        ("algo.agent=own_code:Misnamed", "a metric cannot be called 'env_steps'"),
    ],
)
def test_code_that_cannot_work_is_stopped_by_name(tmp_path, override, message):
    with pytest.raises(trunclab.TrunclabError, match=message):
        train(tmp_path, small(*override.split()))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("train.loss=own_code:squared", "train.loss=mse"),
        ("fast=false", "fast=true"),
        ("algo.agent=own_code:Reassigning", "algo.agent=dqn"),
        ("algo.objective=own_code:per_seed", "algo.agent=dqn"),
        (
            "algo.network=own_code:NARROW",
            "algo.network=own_code:Tripling algo.hidden=[3] +algo.kwargs.in_place=true "
            "train.loss=own_code:AS_MODULE",
        ),
        (
            "algo.objective=own_code:stale_sarsa",
            "algo.objective=own_code:expected_sarsa fast=false",
        ),
        ("algo.objective=own_code:replayed_sarsa", "algo.objective=own_code:expected_sarsa"),
        ("algo.network=own_code:MarkedRegularised", "algo.network=own_code:Regularised fast=false"),
        ("algo.network=own_code:Centred", "algo.network=own_code:Centred fast=false"),
        ("train.loss=own_code:squared +algo.kwargs.scale=2", "train.lr=0.02"),
    ],
)
def test_two_ways_to_say_the_same_learn_the_same(tmp_path, one, other):
    sgd = ("train.optimizer=sgd", "train.lr=0.01", "train.epsilon.end=0")
    first, second = (train(tmp_path / w, small(*sgd, *w.split()))[1] for w in (one, other))
    torch.testing.assert_close(weights(first), weights(second), rtol=1e-4, atol=1e-5)


def test_a_counter_counts_updates_from_its_start_in_every_stack(tmp_path):
    sgd = ("train.optimizer=sgd", "train.lr_decay=0", "train.updates=1", "train.epsilon.rounds=0")
    five = train(tmp_path / "five", small(*sgd, "train.rounds=6"))[0]
    own_code.calls = 0
    for name in "ab":
        counted = train(tmp_path / name, small(*sgd, "train.loss=own_code:counting"))[0]
        assert own_code.calls == 11
        torch.testing.assert_close(weights(counted), weights(five))


def test_an_edit_to_our_own_code_runs_as_written(tmp_path, monkeypatch, caplog):
    plugged = train(tmp_path / "plugged", small("algo.objective=own_code:expected_sarsa"))[0]
    monkeypatch.setattr(dqn, "q_learning", own_code.expected_sarsa)
    assert torch.equal(weights(train(tmp_path / "edited", small())[0]), weights(plugged))
    assert "edited trunclab.algorithms.dqn.q_learning runs as written" in caplog.text
    monkeypatch.undo()
    with pytest.raises(trunclab.TrunclabError, match="source code of trunclab has changed"):
        train(tmp_path / "edited", small("seeds=3"))
    monkeypatch.setattr(trust, "_digests", lambda: {"algorithms/dqn.py": "other"})
    assert not verdict().acts_fast


def interrupted(out, settings, monkeypatch):
    play_round = Stack.play_round

    def stop_midway(stack):
        play_round(stack)
        if stack.done == 7:
            signal.raise_signal(signal.SIGINT)
            stack.control.stopping = True

    with monkeypatch.context() as patch:
        patch.setattr(Stack, "play_round", stop_midway)
        with pytest.raises(KeyboardInterrupt):
            trunclab.train(settings, out)
    return len(list(out.glob("*/*/checkpoint.npz")))


@pytest.mark.parametrize(
    ("override", "checkpoints"),
    [
        ("train.loss=own_code:counting train.updates=1 train.warmup=24", 2),
        ("train.loss=own_code:noisy", 1),
        ("train.loss=own_code:remembering", 0),
        ("algo.objective=own_code:running_mean", 2),
        ("algo.network=own_code:MarkedRegularised algo=ddqn", 2),
        ("algo.network=own_code:TorchDropout", 1),
        ("algo.network=own_code:Centred train.collect=episode", 2),
        ("algo.agent=own_code:Averager", 2),
        ("algo.agent=own_code:WithRewardModel", 2),
        ("train.loss=own_code:counts_in_a_tensor", 2),
        ("algo.objective=own_code:late_noise", 2),
    ],
)
def test_a_seed_is_its_own_and_resumes_exactly(tmp_path, monkeypatch, override, checkpoints):
    own_code.calls = 0
    settings = small(*override.split())
    train(tmp_path / "alone", replace(settings, seeds=(1,)))
    assert interrupted(tmp_path / "cut", settings, monkeypatch) == checkpoints
    train(tmp_path / "cut", settings)
    alone, cut = results(tmp_path / "alone"), results(tmp_path / "cut")
    assert alone == {key: cut[key] for key in alone}


def test_dropout_and_noise_are_on_in_learning_and_off_in_targets_and_policies(tmp_path):
    run = train(tmp_path, small("algo.network=own_code:Regularised", "+algo.kwargs.width=9"))[0]
    with pytest.raises(trunclab.TrunclabError, match=r"load_policy\(run_dir, network=Regularised"):
        trunclab.load_policy(run)
    with pytest.raises(trunclab.TrunclabError, match="has changed since"):
        trunclab.load_policy(run, network=own_code.MarkedRegularised)
    policy = trunclab.load_policy(run, network=own_code.Regularised)
    assert policy.value(0) == policy.value(0)
    assert trunclab.load_table(tmp_path, "values").value[0] == pytest.approx(policy.value(0), 1e-4)
    agent, x = policy.agent, torch.ones(1, 1, 36)
    agent.network.train()
    assert not torch.equal(agent.network(x), agent.network(x))
    assert torch.equal(agent.target(x), agent.target(x))


def test_a_constant_as_long_as_the_stack_and_draws_in_acting_survive_in_a_policy(tmp_path):
    run = train(tmp_path, small("algo.network=own_code:Quantiles"))[1]
    policy = trunclab.load_policy(run, network=own_code.Quantiles)
    assert policy.network.head.levels.tolist() == [0.25, 0.75]


def test_a_metric_is_empty_where_it_was_not_given(tmp_path):
    train(tmp_path, small("algo.objective=own_code:late_noise", "seeds=1"))
    given = trunclab.load_table(tmp_path, "training").dropna(subset="is_noisy")
    assert (list(given["round"]), list(given.is_noisy)) == ([9], [1])


def test_stacked_layers_equal_torchs():
    seeds, x = parts.Seeds([0, 1]), torch.randn(2, 4000, 6)
    normed = parts.LayerNorm(6, seeds)(x)
    torch.testing.assert_close(normed, torch.nn.functional.layer_norm(x, [6]))
    kept = parts.Dropout(0.2, seeds)(x) / x
    assert kept.round(decimals=3).unique().tolist() == [0, 1.25]
    assert kept.mean().item() == pytest.approx(1, abs=0.01)
    noisy, ones = parts.NoisyLinear(4, 1, seeds), torch.ones(2, 1, 4)
    # Each of two factors has a mean square of E|z| = sqrt(2 / pi), and sigma is 1/4.
    variance = (4 * 2 / np.pi + (2 / np.pi) ** 0.5) / 16
    assert torch.cat([noisy(ones)[0] for _ in range(2000)]).var().item() == pytest.approx(
        variance, rel=0.12
    )


def test_a_target_takes_its_networks_buffers():
    agent = built(small("algo.network=own_code:Centred"), box_spaces(3, 2))
    agent.network.head.centre += 7
    agent.target.follow(np.array([False, True]))
    assert agent.target.network.head.centre[:, 0, 0].tolist() == [0, 7]


def test_a_whole_agent_has_settings_metrics_a_name_and_a_policy(tmp_path):
    own = ("algo.agent=own_code:Averager", "+algo.kwargs.offset=2", "algo.name=Mean reward")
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
    defaults = parts.Network.__init__.__defaults__
    monkeypatch.setattr(parts.Network.__init__, "__defaults__", (0, torch.tanh, *defaults[2:]))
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
    monkeypatch.setattr(sys, "argv", words + ["+algo.kwargs.alpha=0.5"] * (name == "munchausen"))
    with pytest.raises(SystemExit) as stop:
        main()
    assert not stop.value.code
    values = trunclab.load_table("study", "evaluations").value_predicted
    assert sorted(values) == pytest.approx(ANSWERS[name], rel=0.04)
