"""Figures of learned values against the exact ones, for tasks with a transition table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from trunclab.analysis.figures import Picture, add_axes, draw_band, label_budget, new_figure
from trunclab.analysis.settings import ALGORITHMS, ScoredCell, Setting

# A sign for each action. Other tasks show the action's number.
ARROWS = {"TwoGoals": "↑→↓←•", "LastMoment": "•→", "FrozenLake": "←↓→↑", "CliffWalking": "↑→↓←"}
MOST_LABELLED_STATES = 100


def value_figures(setting: Setting) -> Iterator[Picture]:
    for algo, cells in setting.algorithms.items():
        if algo not in ALGORITHMS or not (cells := [cell for cell in cells if len(cell.values)]):
            continue
        name = ALGORITHMS[algo]
        if cells[0].evaluations["round"].nunique() > 1:
            caption = (
                f"{name}. Error against the exact values: those within the limit for time_aware, "
                "and those without a limit for the other modes."
            )
            yield Picture(f"{algo}-error", caption, _error(setting, cells))
        if cells[0].values.row.notna().all():
            caption = f"{name}. Mean state values at an episode's start, and the commonest action."
            yield Picture(f"{algo}-values", caption, _maps(setting, cells))


def _error(setting: Setting, cells: list[ScoredCell]) -> Figure:
    figure = new_figure(setting, 5.2, 3.4, cells)
    axes = add_axes(figure, 0.8, 1.0, 4.2, 1.9)
    for cell in cells:
        errors = cell.evaluations.pivot(index="seed", columns="round", values="value_error")
        rounds = errors.columns.to_numpy()
        draw_band(axes, rounds * setting.budget / rounds.max(), errors.to_numpy(), cell.mode)
    axes.set(title=ALGORITHMS[cells[0].algo], ylabel="mean absolute error", ylim=(0, None))
    label_budget(axes, setting)
    return figure


def _maps(setting: Setting, cells: list[ScoredCell]) -> Figure:
    states = cells[0].values.groupby("state").first()
    maps: dict[str, tuple[pd.Series, pd.Series | None]] = {
        "exact, no limit": (states.true_unlimited, None),
        "exact, within the limit": (states.true_within_limit, None),
    }
    for cell in cells:
        by_state = cell.values.groupby("state")
        maps[cell.mode] = (by_state.value.mean(), by_state.action.agg(lambda a: a.mode()[0]))

    rows, columns = states.row.to_numpy(int), states.column.to_numpy(int)
    shape = (rows.max() + 1, columns.max() + 1)
    side = min(3.4 / shape[1], 3.0 / shape[0], 1.0)
    panel, lines = side * shape[0] + 0.45, -(-len(maps) // 2)
    figure = new_figure(setting, 7.8, panel * lines + 0.95, [])
    every = pd.concat([values for values, _ in maps.values()])
    scale = Normalize(every.min(), every.max())
    signs = next((arrows for name, arrows in ARROWS.items() if name in setting.task), None)
    for i, (title, (values, actions)) in enumerate(maps.items()):
        bottom = 0.7 + panel * (lines - 1 - i // 2)
        axes = add_axes(figure, 0.3 + 3.8 * (i % 2), bottom, 3.4, side * shape[0])
        grid: Any = np.full(shape, np.nan)
        grid[rows, columns] = values
        image = axes.imshow(grid, cmap="cividis", norm=scale)
        axes.set(title=title, xticks=[], yticks=[], facecolor="0.92")
        axes.spines[:].set_visible(False)
        for state in range(len(states)) if len(states) <= MOST_LABELLED_STATES else ():
            value = values.iloc[state]
            text = f"{value:.3g}" if abs(value) >= 1 else f"{round(value, 2) + 0:.2f}"
            if actions is not None:
                action = actions.iloc[state]
                text += "\n" + (signs[action] if signs and action < len(signs) else f"a={action}")
            colour = "black" if scale(value) > 0.55 else "white"
            size = min(9, 20 * side)
            axes.text(
                columns[state], rows[state], text, ha="center", va="center", c=colour, size=size
            )
    bar = add_axes(figure, 2.4, 0.4, 3.0, 0.1)
    figure.colorbar(image, bar, orientation="horizontal")
    return figure
