"""What a newcomer needs to read the page: its question, its words, and the settings that ran."""

from collections import defaultdict

import pandas as pd

from trunclab.analysis.cells import MODE, RANDOM, Cell
from trunclab.analysis.comparisons import Judged
from trunclab.analysis.groups import Names
from trunclab.analysis.tables import number

TIMEOUT = (
    "An episode terminates when the task is won or lost. It times out when a step limit cuts it "
    "short, although it could have gone on. A mode is a way to treat that."
)
MODES = {
    "bootstrap": "truncation=on. The agent still counts the future that the limit cut off. This is "
    "right when the limit only serves training.",
    "terminal": "truncation=off. A timeout is taken for the end of the task: nothing follows it, "
    "and the reward function is told that the episode terminated. This is the common mistake.",
    "time_aware": "The agent sees the time that is left, and nothing follows the limit. This is "
    "right when the deadline is part of the task.",
    "zero_target": "Nothing follows a timeout, but the reward function is told the truth.",
    "fail_reward": "The future counts, but the reward function is told of a termination.",
    "drop": "The step that times out is never learned from.",
    "last_value": "The value of the state before the last step stands in for the future.",
    "leak": "The next episode's start stands in for the future, as happens by mistake.",
}
RETURN = "The sum of an episode's rewards, as the task itself pays them."
GREEDY = "The return in an evaluation, where the agent does not explore."
SEED = "One training run's luck: its first weights, start states and random actions."
BIAS = "What the agent predicts that it will get, minus what it then gets. Zero is accurate."


def question(judged: Judged, names: Names) -> str:
    if judged.key == MODE:
        return "Does it matter how a timeout is treated?"
    known = {"algo": "Which algorithm does best?", "arm": "Do these results differ?"}
    return known.get(judged.key, f"Does {names[judged.key]} matter?")


def words(judged: Judged, names: Names) -> dict[str, str]:
    modes = [mode for mode in MODES if any(cell.keys[MODE] == mode for cell in judged.cells)]
    found = {"timeout": TIMEOUT} if modes else {}
    found |= {names[mode]: MODES[mode] for mode in modes} | {"seed": SEED, "return": RETURN}
    if len({cell.game for cell in judged.cells}) == 1:
        runs = pd.concat([cell.runs for cell in judged.cells])
        if len(random := runs.get(RANDOM["final_return"], pd.Series()).dropna()):
            found["return"] += f" A random policy gets {number(random.mean())} here."
    found["last fifth"] = "The episodes that end in the last fifth of training."
    found["collapse"] = "A seed that does far worse than the rest. A rare one can go unseen."
    if any(len(cell.evaluations) for cell in judged.cells):
        found |= {"greedy return": GREEDY, "value bias": BIAS}
    return found


def settings(cells: list[Cell]) -> dict[str, str]:
    """Each setting that is in use. Where it goes with the algorithm, by algorithm."""
    users: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for cell in cells:
        for key, text in cell.keys.items():
            users[key][text][cell.keys["algo"]] = None
    shown = {}
    for key, texts in users.items():
        algorithms = [algo for own in texts.values() for algo in own]
        if key != "algo" and len(texts) > 1 and len(algorithms) == len(set(algorithms)):
            shown[key] = "; ".join(f"{text} ({', '.join(own)})" for text, own in texts.items())
        elif set(texts) - {"", "None", "[]"}:
            shown[key] = ", ".join(texts)
    return shown
