"""The atlas's two figures, from the rows of `atlas_rule.outcomes`."""

from itertools import groupby, product

import matplotlib
import numpy as np
import pandas as pd
from atlas_design import DESIGN, TASKS
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from trunclab.analysis.figures import LOOKS, STYLE
from trunclab.analysis.groups import ALGORITHMS

KINDS = {
    "endless": "never terminates",
    "survival": "survival",
    "goal": "reaching a goal",
    "deadline": "true deadline",
}
TARGETS = {
    "terminal": "r",
    "leak": "r + γV(next start)",  # noqa: RUF001
    "last_value": "r + γV(last state)",  # noqa: RUF001
    "drop": "not learned from",
    "time_aware": "r, with a clock",
}
SWEPT = {
    "time_limit": "training limit",
    "gamma": "discount",
    "buffer_size": "replay buffer",
    "loss": "loss",
}
MARGIN = 100 * DESIGN["margin"]
EQUAL, OPEN = "#E4E4E4", "#9A9A9A"


@matplotlib.rc_context(STYLE)
def map_figure(greedy: pd.DataFrame) -> Figure:
    """A row for each task and algorithm, and a column for each mode and limit."""
    greedy = greedy[greedy.setting.fillna("") == ""]
    lines = sorted(
        set(zip(greedy.kind, greedy.task, greedy.algo, strict=True)),
        key=lambda line: ([*KINDS].index(line[0]), [*TASKS].index(line[1]), line[2]),
    )
    figure = Figure(figsize=(9.6, 1.9 + 0.28 * (len(lines) + 4)), layout="constrained")
    axes, y = figure.subplots(), 0.0
    for kind, own in groupby(lines, key=lambda line: line[0]):
        axes.text(-4.9, y + 0.1, KINDS[kind], weight="bold", va="center")
        for _, task, algo in own:
            y += 1
            title, limits = TASKS[task]["title"], TASKS[task]["limits"]
            star = " *" * (TASKS[task]["role"] == "test")
            axes.text(-4.7, y, f"{title}, {ALGORITHMS[algo]}{star}", va="center")
            axes.text(-0.65, y, "{} / {}".format(*limits), ha="right", va="center", color="0.35")
            for row in greedy[(greedy.task == task) & (greedy.algo == algo)].itertuples():
                if row.time_limit in limits:
                    _tile(
                        axes, 2.25 * [*TARGETS].index(row.b) + limits.index(row.time_limit), y, row
                    )
        y += 1.1
    axes.text(-0.65, 0.1, "trained at", ha="right", va="center", color="0.35")
    for (index, mode), short in product(enumerate(TARGETS), (0, 1)):
        x = 2.25 * index
        axes.text(x + short, 0.1, ("full", "short")[short], ha="center", va="center", color="0.35")
        if not short:
            axes.text(x + 0.5, -1.3, mode, ha="center", va="center", weight="bold", size=10)
            axes.text(x + 0.5, -0.65, TARGETS[mode], ha="center", va="center", size=8)
    axes.set(xlim=(-4.9, 10.55), ylim=(y - 0.4, -1.9))
    axes.set_axis_off()
    figure.suptitle(
        "What each treatment of a timeout costs, against bootstrapping\n"
        "greedy return lost at the full limit, in % of the way from a random policy to a good one",
        size=10.5,
    )
    key = {
        "worse": Patch(facecolor=_colour(50)),
        "better": Patch(facecolor=_colour(-50)),
        f"the same, within {MARGIN:g}%": Patch(facecolor=EQUAL),
        "? not settled": Patch(facecolor="white", edgecolor=OPEN),
        "blank: not run": Patch(visible=False),
        "* held out from the rule": Patch(visible=False),
    }
    figure.legend(key.values(), key, loc="outside lower center", ncols=6, columnspacing=1)
    return figure


def _tile(axes: Axes, x: float, y: float, row: tuple) -> None:
    size = f"{round(row.cost)}".replace("-", "\N{MINUS SIGN}")
    face, edge, ink, text = {
        "same": (EQUAL, "none", "black", size),
        "open": ("white", OPEN, "0.35", f"{size}?"),
        "no answer": ("white", "none", "0.35", "n/a"),
    }.get(
        row.outcome, (_colour(row.cost), "none", "white" if abs(row.cost) > 45 else "black", size)
    )
    axes.add_patch(Rectangle((x - 0.47, y - 0.44), 0.94, 0.88, fc=face, ec=edge, lw=0.6))
    axes.text(x, y + 0.04, text, ha="center", va="center", color=ink)


def _colour(cost: float) -> tuple:
    depth = 0.15 + 0.7 * np.sqrt(min(abs(cost), 100) / 100)
    return matplotlib.colormaps["Oranges" if cost > 0 else "Blues"](depth)


@matplotlib.rc_context(STYLE)
def sweep_figure(greedy: pd.DataFrame) -> Figure:
    """What `terminal` costs as one setting moves away from the map's."""
    figure = Figure(figsize=(9.6, 3.6), layout="constrained")
    panels = dict(
        zip(SWEPT, figure.subplots(1, 4, sharey=True, width_ratios=(4, 4, 4, 3)), strict=True)
    )
    greedy, key = greedy[greedy.b == "terminal"], {}
    for index, (sweep, look) in enumerate(zip(DESIGN["sweeps"], LOOKS.values(), strict=False)):
        own = greedy[(greedy.task == sweep["task"]) & (greedy.algo == sweep["algo"])]
        base = own[own.study == "{task}-{algo}-{limit}".format(**sweep)].iloc[0]
        for column in (name.rpartition(".")[2] for name in sweep["vary"]):
            held = [other for other in SWEPT if other != column]
            line = own[(own[held] == base[held]).all(axis=1)]
            line = line.sort_values(column, ascending=column != "loss")
            x = line[column]
            if column in ("gamma", "loss"):
                x = 1 / (1 - x) if column == "gamma" else (x == "huber") + 0.05 * (index - 2)
            name = f"{TASKS[sweep['task']]['title']}, {ALGORITHMS[sweep['algo']]}"
            name += f" (limit {sweep['limit']})"
            key[name] = panels[column].errorbar(
                x,
                line.cost,
                line.radius,
                color=look.colour,
                marker=look.marker,
                ms=4,
                elinewidth=0.7,
            )[0]
    ticks = {
        "time_limit": {n: str(n) for n in (25, 50, 100, 200, 500)},
        "gamma": {1 / (1 - gamma): str(gamma) for gamma in (0.9, 0.95, 0.98, 0.99)},
        "buffer_size": {100: "10²", 10**4: "10⁴", 10**6: "10⁶"},
        "loss": {0: "squared", 1: "Huber"},
    }
    for column, axes in panels.items():
        axes.axhspan(-MARGIN, MARGIN, color=EQUAL, lw=0)
        axes.set(xlabel=SWEPT[column], xscale="linear" if column == "loss" else "log")
        axes.set_xticks(list(ticks[column]), ticks[column].values())
        axes.minorticks_off()
    panels["time_limit"].set_ylabel("cost of terminal, in % of the span")
    figure.legend(key.values(), key, loc="outside upper center", ncols=3)
    return figure
