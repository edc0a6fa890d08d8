"""What is missing from a study, or limits what its answers mean."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import pandas as pd

from trunclab.analysis.cells import MODE, TASK_KEYS, Cell
from trunclab.analysis.comparisons import (
    NOTHING_LEARNED,
    Judged,
    Pair,
    beats_random,
    differing,
    greedy_failures,
)
from trunclab.analysis.groups import Group, Names, is_under, setting
from trunclab.analysis.tables import number
from trunclab.results.files import WRITTEN


def about_runs(runs: pd.DataFrame, cells: list[Cell]) -> Iterator[str]:
    for cell in cells:
        if len(diverged := cell.runs.index[cell.runs.diverged]):
            how = ", or its values exploded" * (cell.runs.status[diverged] == "done").any().item()
            yield f"{cell.name}, {listed(diverged)}: diverged{how}; scored as the worst."
    lost = runs[(runs.status != "done") & ~runs.diverged]
    for (name, status), own in lost.groupby(["cell", "status"]):
        what = "failed" if status in ("failed", "damaged") else f"unfinished ({status})"
        why = "".join(f" {error}" for error in own.error.dropna()[:1])
        yield f"{name}, {listed(own.seed)}: {what}, and left out.{why}"
    noted = defaultdict(list)
    for name, seed, texts in runs[["cell", "seed", "notes"]].dropna().to_numpy():
        for text in texts:
            noted[name, text].append(seed)
    yield from (f"{name}, {listed(seeds)}: {text}." for (name, text), seeds in noted.items())
    sources = {
        item for history in runs.sources.dropna() for each in history for item in each.items()
    }
    sources = {item for item in sources if item[1] != WRITTEN}
    if len(sources) > len(dict(sources)):
        yield "The source code changed during this study; each run.json has its fingerprints."
    for cell in cells:
        if len(silent := cell.scores.index.difference(cell.curves.index)):
            yield (
                f"{cell.name}, {listed(silent)}: no training episode ended in the last fifth, so "
                "only the final evaluation counts; raise train.rounds, or set env.time_limit."
            )


def about_comparisons(judged: Judged, names: Names) -> list[str]:
    notes = [*_alone(judged, names)]
    for pair in judged.pairs:
        notes += _about_pair(pair, names)
    for pair in (*judged.pairs, *judged.rivals):
        notes += _other_differences(pair, names)
    return list(dict.fromkeys(notes))


def _alone(judged: Judged, names: Names) -> Iterator[str]:
    what, cure = f"value of {judged.key}", "sweep it with -m"
    if judged.key == MODE:
        what, cure = "mode", "add -m truncation=on,off"
    if {len(group.arms) for group in judged.groups} == {1}:
        if swept := list(judged.cells[0].swept):
            cure += f", or compare={swept[0]}"
        yield f"Only one {what} was run in each setting, so there is nothing to compare; {cure}."
        return
    for group in judged.groups:
        if sum(len(cell.scores) > 0 for cell in group.arms.values()) == 1:
            yield f"Only one {what} has results for {_name(group, names)}; {cure}."


def _about_pair(pair: Pair, names: Names) -> Iterator[str]:
    a, b = cells = pair.cells
    where = f" at {setting(pair.group.shared)}" if setting(pair.group.shared) else ""
    for has, lacks in ((pair.a, pair.b), (pair.b, pair.a)) if a.is_paired else ():
        mine, theirs = pair.group.arms[has].scores.index, pair.group.arms[lacks].scores.index
        # seeds=auto leaves a cell with more seeds when another of its comparisons needed them.
        is_expected = len(pair.group.arms) > 2 and theirs.equals(mine[: len(theirs)])
        if len(unpaired := mine.difference(theirs)) and not is_expected:
            yield (
                f"{_name(pair.group, names)}: {names[lacks]} lacks {listed(unpaired)} of "
                f"{names[has]}, so their comparison uses only the seeds that both have."
            )
    if pair.group.key == MODE and a.timeout_fraction == b.timeout_fraction == 0:
        yield (
            f"No episode timed out{where}. If {a.task} has a deadline, it may report it as "
            "a termination; trunclab-check can tell."
        )
    for arm in greedy_failures(pair):
        means = pair.group.arms[arm].scores.mean()
        yield (
            f"{names.of(pair.group.key, arm)} ({_name(pair.group, names)}): its greedy return, "
            f"{number(means.eval_return)}, is far below its {number(means.final_return)} in "
            "training. Without its random actions the policy may get stuck, so the verdict rests "
            "on the training return."
        )
    if max(len(cell.scores) for cell in cells) == 1:
        yield f"One seed{where} gives no interval and no verdict."
    reached = pd.concat([cell.scores.reached_threshold for cell in cells]).dropna()
    is_answered = all(row.verdict != NOTHING_LEARNED for row in pair.claims)
    is_solved = reached.any() or any((c.scores.eval_return >= c.threshold).any() for c in cells)
    if is_answered and all(beats_random(cell) is False for cell in cells):
        yield f"Neither {names[pair.a]} nor {names[pair.b]}{where} clearly beats a random policy."
    elif len(reached) and is_answered and not is_solved:
        yield (
            f"No run of {_name(pair.group, names)} reached the task's threshold of "
            f"{number(a.threshold)}, so this compares agents that have not solved the task."
        )
    if any(row.is_equivalent for row in pair.claims) and beats_random(a) is None:
        yield "These runs hold no random policy's score, so check that they learned something."


def _other_differences(pair: Pair, names: Names) -> Iterator[str]:
    a, b = pair.cells
    both = " and ".join(names.of(pair.group.key, arm) for arm in (pair.a, pair.b))
    keys = differing(a, b)
    game = {key for key, _ in set(a.game) ^ set(b.game)}
    if game and not (a.has_own_evaluation_limit and game == {"env.time_limit"}):
        cure = "; set eval.time_limit to score them alike" * (game == {"env.time_limit"})
        yield f"The arms play different tasks, so a return may differ for that alone{cure}."
    if (a.unit, a.budget) != (b.unit, b.budget):
        speed = ", and speed over the shorter of the two" * (a.unit == b.unit)
        yield (
            f"{both} trained for {a.budget:,} {a.unit} and {b.budget:,} {b.unit}. Performance "
            f"and stability are taken at the end of each{speed}."
        )
    own = ("algo", MODE, pair.group.key, *TASK_KEYS)
    if others := [key for key in keys if not any(is_under(key, each.rstrip(".")) for each in own)]:
        yield f"{both} also differ in {', '.join(others)}, so the verdict is on all that together."


def _name(group: Group, names: Names) -> str:
    who = " ".join(names[text] for key in ("algo", MODE) if (text := group.shared.get(key)))
    return " at ".join(filter(None, [who, setting(group.shared)])) or "the study"


def listed(seeds: Iterable[int]) -> str:
    texts = [str(seed) for seed in seeds]
    more = f" and {len(texts) - 10} more" if len(texts) > 10 else ""
    return f"seed{'s' * (len(texts) > 1)} {', '.join(texts[:10])}{more}"
