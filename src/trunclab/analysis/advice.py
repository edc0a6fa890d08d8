"""What went wrong or may explain a result, and what to do next."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trunclab.analysis import learning
from trunclab.analysis.cells import MODE, Cell
from trunclab.analysis.comparisons import (
    NO_SHARED_SEEDS,
    SAME_EXPERIMENT,
    SAME_RUNS,
    Contrast,
    Pair,
)
from trunclab.analysis.findings import places, standings
from trunclab.analysis.groups import Group, Names, is_under, joined, named
from trunclab.analysis.overall import Overall
from trunclab.analysis.sequential import is_settled
from trunclab.analysis.statistics import MOST_SEEDS
from trunclab.analysis.tables import number
from trunclab.analysis.verdicts import Judged
from trunclab.config.schema import MAX_SEEDS, Config
from trunclab.results.files import shown
from trunclab.truncation import MODES

MOST_NAMED = 2  # agents that did not learn, with their numbers
MOST_SEEDS_ADVISED = 20  # to begin something new with
BEST_ARM = "the best arm"
SOUND_MODES = ("bootstrap", "time_aware")
# An algorithm may refuse these, so they are left out of a command that names another.
LEARNER_KEYS = ("algo", "train", "replay", "ppo", "sac", "td3")


class Step(NamedTuple):
    text: str
    command: str = ""


class Commands:
    """Whole commands, made from the one that last trained the study. Empty if Python trained it."""

    def __init__(self, out: Path, study: Mapping[str, Any], cells: list[Cell]) -> None:
        self.out, self.study, self._words = shown(out), study, []
        self._seeds = min((len(cell.runs) for cell in cells), default=1)
        with suppress(ValueError):  # it was edited by hand
            self._words = shlex.split(str(study.get("command", "")))

    def train(self, *words: str, drop: tuple[str, ...] = (), is_new: bool = False) -> str:
        """With those words in place of any for their keys, or for keys beneath `drop`."""
        replaced = {"out", *map(_key, words)}
        kept = [
            word
            for word in self._words
            if _key(word) not in replaced
            if _key(word) == "train.gamma" or not any(is_under(_key(word), key) for key in drop)
        ]
        # An experiment's file may hold the keys to drop, or overrule the new ones.
        if not kept or (drop and "experiment" in map(_key, kept)):
            return ""
        seeds = [f"seeds={min(self._seeds, MOST_SEEDS_ADVISED)}"] * ("seeds" not in replaced)
        return shlex.join([*kept, *seeds, *words, *[f"out={self.out}"] * (not is_new)])

    def report(self, *words: str) -> str:
        return shlex.join(["trunclab-report", self.out, *words])


def weak_agents(judged: Judged, names: Names) -> dict[Group, str]:
    """The groups whose agents did not learn, or hardly did, with a sentence on each."""
    found = {}
    for group in judged.groups:
        if why := _weakness(group, judged.tasks.cells[group.task], names):
            where = named([group], judged.groups, names)[0]
            who = _subject(group, names)
            who = where if where.startswith(who) else f"For {where}, {who}" if where else who
            found[group] = f"{who.capitalize() if who == BEST_ARM else who} {why}."
    return found


def on_weak_agents(weak: dict[Group, str], judged: Judged, names: Names) -> str:
    groups, texts = list(weak)[MOST_NAMED:], list(weak.values())[:MOST_NAMED]
    if groups:
        others = joined(named(groups, judged.groups, names))
        texts.append(f"Little or nothing was learned for {others} too; see the page's summary.")
    return " ".join(texts)


def steps(judged: Judged, weak: dict[Group, str], commands: Commands, names: Names) -> list[Step]:
    if weak and len(weak) == len(judged.groups):
        return [_remedy(list(weak), judged, commands, names)]
    found = [*_choice(judged, commands, names), *_obstacles(judged, weak, commands, names)]
    found += [_remedy(list(weak), judged, commands, names)] if weak else []
    return found + list(_more_seeds(judged, commands))


def _key(word: str) -> str:
    return word.partition("=")[0].lstrip("+~")


def _subject(group: Group, names: Names) -> str:
    algos = dict.fromkeys(cell.keys["algo"] for cell in group.arms.values())
    return names[next(iter(algos))] if len(algos) == 1 and all(algos) else BEST_ARM


def _weakness(group: Group, rivals: list[Cell], names: Names) -> str | None:
    cells = [cell for cell in group.arms.values() if len(cell.scores)]
    if not cells:
        return None
    if (failure := learning.failure(cells)) == learning.ALL_DIVERGED:
        return "diverged in every run: its loss or its values exploded"
    if failure == learning.NO_UPDATES:
        return "made no update, as training ended before the warm-up did"

    def level(cell: Cell) -> float:
        return float(np.nan_to_num(learning.best_return(cell), nan=-np.inf))

    best, top = max(cells, key=level), max(rivals, key=level)
    score, random = level(best), best.random("final_return").mean()
    if np.isinf(score):  # no training episode ended late enough
        score, random = best.scores.eval_return.mean(), best.random("eval_return").mean()
    against = f"it scores {number(score)} against a random policy's {number(random)}"
    if failure or score < random:  # one lucky seed does not make up for the rest
        return f"did not clearly beat a random policy: {against}"
    goals = {"the task's threshold is": best.threshold}
    goals[f"{names[top.keys['algo']]} reaches"] = (
        level(top) if top.keys["algo"] != best.keys["algo"] else np.nan
    )
    for source, goal in goals.items():
        if score - random < learning.FAR_BELOW * (goal - random):
            return f"hardly learned: {against}, and {source} {number(goal)}"
    if not np.isnan(random) and all(map(learning.fails_early, cells)):
        return f"hardly learned: {against}, and its episodes still end early"
    return None


def _remedy(groups: list[Group], judged: Judged, commands: Commands, names: Names) -> Step:
    cell, is_all = groups[0].first, len(groups) == len(judged.groups)
    lead = "Get the agent to learn before you compare anything"
    if not is_all:
        lead = f"For {joined(named(groups, judged.groups, names))}, get the agent to learn"
    elif not judged.pairs:
        lead = "Get the agent to learn"
    if any(
        row.is_found for whole in judged.overall for row in whole.rows.values() if whole.obstacle
    ):
        lead = "If actions matter on this task, get the agent to learn before you compare returns"
    agents = {each.keys.get("algo.agent", "dqn") for each in judged.cells}
    failures = {learning.failure(list(group.arms.values())) for group in groups}
    budget = f"train.{'rounds' if cell.unit == 'episodes' else 'steps'}={4 * cell.budget}"
    if learning.NO_UPDATES in failures:
        return Step(f"{lead}: train for longer than train.warmup, or lower that.")
    ways = [f"more training ({budget})"]
    if learning.ALL_DIVERGED in failures:
        ways = ["a lower train.lr"] + ["Double DQN (algo=ddqn)"] * (cell.keys["algo"] == "dqn")
    is_stock = not any(":" in agent for agent in agents)
    ways += ["a search of its settings (experiment=search)"] * is_stock
    other, command = "another algorithm", ""
    # PPO takes any action space, but a sweep of a learner's setting would lose its point.
    if is_all and is_stock and "ppo" not in agents and judged.key.split(".")[0] not in LEARNER_KEYS:
        other += " (algo=ppo)"
        same_budget = [f"train.steps={cell.budget}"] * (cell.unit == "steps")
        command = commands.train("algo=ppo", *same_budget, drop=LEARNER_KEYS, is_new=True)
    elif is_all and budget in ways[0] and len({(c.unit, c.budget) for c in judged.cells}) == 1:
        command = commands.train(budget, drop=("train.steps", "train.rounds"), is_new=True)
    return Step(f"{lead}. Try {joined([other, *ways], last='or')}.", command)


def _winner(contrast: Contrast) -> str | None:
    """Being steady or quick counts only between arms that end equally well."""
    asked = [row for row in contrast.claims if row.matters]
    deciding = [row for row in asked if row.claim == "performance"]
    if not deciding and not all(map(is_settled, contrast.claims)):
        return None
    greedy = contrast.rows.get("eval_return")
    deciding = deciding or ([greedy] if greedy and greedy.matters else asked)
    winners = {contrast.a if row.favours_a else contrast.b for row in deciding}
    return winners.pop() if len(winners) == 1 else None


def _choice(judged: Judged, commands: Commands, names: Names) -> Iterator[Step]:
    def listed(arms: list[str], last: str = "and") -> str:
        return joined((names.of(judged.key, arm) for arm in dict.fromkeys(arms)), last=last)

    def is_unsound(arm: str | None) -> bool:
        return judged.key == MODE and arm in MODES and arm not in SOUND_MODES

    wholes = [whole for whole in judged.overall if not whole.obstacle]
    won = {whole: arm for whole in wholes if (arm := _winner(whole))}
    beaten = [whole.b if arm == whole.a else whole.a for whole, arm in won.items()]
    if best := [arm for arm in won.values() if arm not in beaten and not is_unsound(arm)]:
        order = [*standings(wholes), *best]
        best = sorted(set(best), key=order.index)
        text = f"Prefer {listed(best, 'or')} to {listed(beaten)}"
        if any(
            _winner(pair) not in (None, arm) for whole, arm in won.items() for pair in whole.pairs
        ):
            text += " on the whole, but not everywhere"
        if len(best) > 1 and not wholes[0].pairs[0].group.is_paired_all_ways:
            text += f". Of these {listed(best[:1])} has the highest mean, but they were not "
            text += "tested against each other"
        yield Step(f"{text}.")
    for whole in wholes:
        own = {
            pair: arm for pair in whole.pairs if (arm := _winner(pair)) and arm != won.get(whole)
        }
        is_open = whole not in won and not all(map(is_settled, whole.claims))
        if is_unsound(won.get(whole)):
            yield _diagnosis(
                whole, [x for x in whole.pairs if x not in own], won[whole], commands, names
            )
        for arm in dict.fromkeys(own.values()):
            pairs = [pair for pair in own if own[pair] == arm]
            if is_unsound(arm):
                yield _diagnosis(whole, pairs, arm, commands, names)
            elif not is_open:
                yield Step(f"For {places(pairs, whole, names)}, prefer {listed([arm])}.")
        if not (is_open or whole in won or own):
            yield _tie(whole, listed([whole.a, whole.b]), judged.key)


def _tie(whole: Overall, both: str, key: str) -> Step:
    if any(row.matters for row in whole.claims):
        return Step(f"Between {both}, choose whether speed or stability matters more to you.")
    keep = f"; keep {whole.a}, whose target is right" * (
        key == MODE and whole.a == "bootstrap" and whole.b not in SOUND_MODES
    )
    return Step(f"The choice between {both} makes little difference to returns here{keep}.")


def _diagnosis(
    whole: Overall, pairs: list[Pair], mode: str, commands: Commands, names: Names
) -> Step:
    """A mode whose target is wrong has won, so something else is the matter."""
    other = whole.b if mode == whole.a else whole.a
    cells = [pair.group.arms[other] for pair in pairs]
    where = f" for {places(pairs, whole, names)}" * (len(pairs) < len(whole.pairs))
    text, command = (
        f"Although {names[mode]} wins{where}, its target is wrong, so look for the cause.",
        "",
    )
    diverged, runs = sum(c.runs.diverged.sum() for c in cells), sum(len(c.scores) for c in cells)
    bias, value = max(
        (cell.scores[["value_bias", "value_obtained"]].mean().fillna(0).tolist() for cell in cells),
        key=lambda each: each[0] / (abs(each[1]) or np.inf),
    )
    signs = [f"{diverged} of its {runs} runs diverged"] * bool(diverged)
    signs += [f"it predicts {number(value + bias)} where it obtains {number(value)}"] * (
        bias > 0.25 * abs(value)
    )
    if signs:
        is_dqn = {cell.keys["algo"] for cell in whole.cells} == {"dqn"}
        cure = "Double DQN (algo=ddqn)" if is_dqn else "a lower train.lr"
        text += f" The values of {names[other]} overshoot, which a cut at the timeout damps: "
        has_targets = all(cell.keys.get("algo.agent") != "ppo" for cell in cells)
        text += f"{joined(signs)}. Try {cure}{' or slower target updates' * has_targets}."
        command = commands.train("algo=ddqn", is_new=True) if is_dqn else ""
    share = float(np.mean([cell.timeout_fraction for cell in cells]))
    if share > 0.1 and all(map(_is_scored_for_longer, cells)):
        text += (
            " The policy is scored on longer episodes than it trains on, where a false termination "
            "can help by penalising late states. Before all else, raise env.time_limit."
        )
        limits = {cell.keys["eval.time_limit"] for cell in whole.cells}
        command = commands.train(f"env.time_limit={max(limits)}", is_new=True) * (len(limits) == 1)
    elif share > 0.1 and all(cell.evaluates_as_it_trains for cell in cells):
        text += (
            f" Returns are scored within the limit, and {share:.0%} of episodes reach it, so it "
            "may act as a deadline. If it is one, use time_aware; if not, score at a longer "
            "eval.time_limit."
        )
        has_limits = all(cell.keys["env.time_limit"].isdigit() for cell in whole.cells)
        if has_limits and not command and "time_aware" not in pairs[0].group.arms:
            modes = ",".join([*pairs[0].group.arms, "time_aware"])
            command = commands.train(f"{MODE}={modes}", drop=("truncation",))
    elif not signs:
        text += " Neither values nor a deadline explain it; tune each mode's train.lr apart."
    return Step(text, command)


def _is_scored_for_longer(cell: Cell) -> bool:
    trained, scored = (cell.keys.get(f"{part}.time_limit", "") for part in ("env", "eval"))
    return trained.isdigit() and scored.isdigit() and int(scored) > int(trained)


def _obstacles(
    judged: Judged, weak: dict[Group, str], commands: Commands, names: Names
) -> Iterator[Step]:
    if not judged.pairs and judged.groups:
        yield from _nothing_to_compare(judged, commands)
    blocked = defaultdict(list)
    for pair in (pair for pair in judged.pairs if pair.group not in weak):
        blocked[pair.obstacle].append(pair)
    if pairs := blocked[SAME_EXPERIMENT]:
        limit = max(int(pairs[0].cells[0].episodes.length.median()), 1)
        is_one = len(judged.tasks.cells) == 1 and len(pairs) == len(judged.pairs)
        yield Step(
            "Where no episode timed out, the modes were the same experiment. If the task has a "
            "deadline, it may report it as a termination, which trunclab-check can tell. Otherwise "
            "set an env.time_limit that episodes reach.",
            commands.train(f"env.time_limit={limit}", is_new=True) if is_one else "",
        )
    if blocked[SAME_RUNS]:
        yield Step(
            f"Identical runs mean that {names[judged.key]} had no effect; check that it is used."
        )
    if blocked[NO_SHARED_SEEDS]:
        yield Step("Run the same seeds in both arms.")


def _nothing_to_compare(judged: Judged, commands: Commands) -> Iterator[Step]:
    cells = judged.cells
    if any(len(group.arms) > 1 for group in judged.groups):
        return  # their runs failed, as the notes say
    swept = ["algo"] * (len({cell.keys["algo"] for cell in cells}) > 1) + list(cells[0].swept)
    swept += [MODE] * (len({cell.keys[MODE] for cell in cells}) > 1)
    if others := [key for key in swept if key != judged.key]:
        text = f"Nothing differs in {judged.key} alone, but {others[0]} can be compared."
        yield Step(text, commands.report("--compare", others[0]))
    elif judged.key == MODE:
        modes = ",".join(dict.fromkeys([cells[0].keys[MODE], "bootstrap", "terminal"]))
        text = (
            "Only one mode was run. To see whether the handling of timeouts matters, add another."
        )
        yield Step(text, commands.train(f"{MODE}={modes}", drop=("truncation",)))
    else:
        yield Step(f"Only one value of {judged.key} was run; give it two, with a comma between.")


def _more_seeds(judged: Judged, commands: Commands) -> Iterator[Step]:
    """It settles the overall verdicts, unless the study has asked for each group's."""
    is_each = commands.study.get("settle") == "each"
    contrasts = [*judged.overall, *judged.pairs * is_each]
    if not (rows := [row for each in contrasts for row in each.claims if not is_settled(row)]):
        return
    words = ["seeds=auto"] + ["settle=overall"] * (
        not is_each and len(judged.pairs) > len(judged.overall)
    )
    if judged.key != commands.study.get("compare", MODE):
        words.append(f"compare={judged.key}")
    if (most := max(len(cell.runs) for cell in judged.cells)) >= Config.max_seeds:
        words.append(f"max_seeds={min(2 * most, MAX_SEEDS)}")
    needed = np.fmax.reduce([row.seeds_needed for row in rows])
    text = "Add seeds to confirm the equivalence, which rests on few."
    if any(row.is_open for row in rows):
        has_winner = any(map(_winner, judged.overall))
        text = "Add seeds to settle the rest" if has_winner else "Add seeds before you choose"
        about = "about" if needed < MOST_SEEDS else "no fewer than"
        text += f"; {about} {needed:.0f} in all may be needed." if needed > 0 else "."
    command = commands.train(*words)
    if not command and judged.key != "arm":
        text += f" {' '.join(words)} adds them."
    yield Step(text, command)
