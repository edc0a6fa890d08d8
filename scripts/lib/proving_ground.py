"""Do the defaults get the right scores and verdicts, on tasks in ugly units?

Each study is `env=gym`, a task of proving_tasks.py, an algorithm and `truncation=on,off`. It is
right if the median greedy returns are near the known ones, `terminal` is never preferred, and
`bootstrap` is found better where it is. The tasks were designed on seeds from 100 up, and run on
seeds from 0. All of it takes about an hour and a half on two cores.
"""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import trunclab
from trunclab.cli.common import command

SCORE_TOLERANCE = 0.1  # of the distance from a random policy to the right score
VALUE_TOLERANCE = 0.15  # the highest of noisy estimates, and GAE, both move `terminal`'s
ALGORITHMS = ("dqn", "ppo", "sac")


class Answer(NamedTuple):
    """The right greedy returns. If `terminal`'s is given, `bootstrap` must be found better."""

    bootstrap: float
    terminal: float | None = None
    values: tuple[float, float] | None = None
    algorithms: tuple[str, ...] = ALGORITHMS


# A walk with a drift of 0.6 and a wall behind it takes this long to go 10 places.
CORRIDOR = 10 / 0.6 - 0.2 / 0.6**2 * (1 - 0.25**10)
ANSWERS = {
    "endless": Answer(-60_000, values=(-300 * 100, -300 / (1 - 0.99 * (1 - 1 / 200)))),
    # PPO and SAC stop exploring the loop before they have learned that it beats so large a prize.
    "wage": Answer(200, 80, algorithms=("dqn",)),  # PPO and SAC settle for its early prize
    "wage_in_dollars": Answer(100_000, 62_000),
    "wage_in_mills": Answer(0.1, 0.062),
    "toll": Answer(-56, -100),  # one PPO seed in four finds no way out, so that takes 20 seeds
    "toll_with_frame_skip": Answer(-228, -400),
    "toll_under_a_monitor": Answer(-57_000, -100_000),
    "thermostat": Answer(-2.8 * 5000),
    "thermostat_in_mills": Answer(-2.8e-4),
    "cue": Answer(100),
    "noisy_cue": Answer(200),
    "corridor": Answer(-CORRIDOR),
    "long_corridor": Answer(-250 * CORRIDOR),
}


def prove(task, algo, out, seeds=10, workers=-1):
    """A line on one study, and what is wrong with it. Scores are medians over the seeds."""
    answer = ANSWERS[task]
    words = ["env=gym", f"env.factory=proving_tasks:{task}", f"algo={algo}", f"seeds={seeds}"]
    words += ["+env.kwargs.box=true"] * (algo == "sac")
    if answer.terminal is not None and seeds >= 10:
        words += ["seeds=auto", f"max_seeds={3 * seeds}", "claims=performance"]
    cells = [trunclab.make_config(*words, truncation=switch) for switch in ("on", "off")]
    report = trunclab.report(trunclab.train(cells, out, workers))
    summary = report.summary.set_index("truncation_mode")
    main = report.comparisons.query("claim == 'performance' and is_main").squeeze()

    faults = []
    for mode, right in (("bootstrap", answer.bootstrap), ("terminal", answer.terminal)):
        score, random = summary.loc[mode, ["eval_return_median", "random_return"]]
        if right is not None and abs(score - right) > SCORE_TOLERANCE * abs(right - random):
            faults.append(f"{mode} should score {right:.4g}")
    if answer.values:
        final = trunclab.load_table(out, "evaluations").groupby(["truncation_mode", "seed"]).last()
        found = final.value_predicted.groupby("truncation_mode").median()
        for (mode, value), right in zip(found.items(), answer.values, strict=True):
            if abs(value - right) > VALUE_TOLERANCE * abs(right):
                faults.append(f"{mode}'s value should be {right:.4g}, not {value:.4g}")
    if main.verdict == "lower" and not main.is_equivalent:
        faults.append("terminal was preferred")
    elif answer.terminal is not None and seeds >= 5 and main.verdict != "higher":
        faults.append("bootstrap should be found better")
    on, off = summary.eval_return_median[["bootstrap", "terminal"]]
    return f"{task:22}{algo:5}{main.seeds:3} seeds {on:10.4g} {off:10.4g}  {main.verdict}", faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=list(ANSWERS), default=list(ANSWERS))
    parser.add_argument("--algos", nargs="+", choices=ALGORITHMS, default=ALGORITHMS)
    parser.add_argument("--out", type=Path, default=Path("outputs/proving-ground"))
    arguments, wrong = parser.parse_args(), 0
    with command():
        for algo in arguments.algos:
            for task in (task for task in arguments.tasks if algo in ANSWERS[task].algorithms):
                line, faults = prove(task, algo, arguments.out / f"{task}-{algo}")
                print(line, *(f"WRONG: {fault}" for fault in faults), sep="  ", flush=True)
                wrong += bool(faults)
    sys.exit(f"{wrong} studies are wrong." if wrong else 0)


if __name__ == "__main__":
    main()
