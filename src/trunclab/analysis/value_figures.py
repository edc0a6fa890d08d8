"""Figures of learned values against the exact ones, for tasks with a transition table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from trunclab.analysis.cells import Cell
from trunclab.analysis.figures import (
    Picture,
    Sheet,
    add_axes,
    curve_figure,
    evaluated,
    file_name,
    new_figure,
)

# A sign for each action. Other tasks show the action's number.
ARROWS = {"TwoGoals": "↑→↓←•", "LastMoment": "•→", "FrozenLake": "←↓→↑", "CliffWalking": "↑→↓←"}
MOST_LABELLED_STATES = 100


def value_figures(sheet: Sheet) -> Iterator[Picture]:
    errors = curve_figure(sheet, lambda c: evaluated(c, "value_error"), "mean absolute error")
    if errors:
        caption = (
            "Error against the exact values: those within the limit for time_aware, and those "
            "without a limit for the other modes."
        )
        yield Picture("error", caption, errors)
    for number, (group, label) in enumerate(sheet.panels.items(), 1):
        cells = {sheet.name(arm): cell for arm, cell in group.arms.items() if len(cell.values)}
        is_one_game = len({cell.game for cell in cells.values()}) == 1
        if is_one_game and all(cell.values.row.notna().all() for cell in cells.values()):
            name = "-".join([file_name(group.shared.get("algo", "all")), "values"])
            name += f"-{number}" * (len(sheet.panels) > 1)
            caption = "Mean state values at an episode's start, and the commonest action."
            title = ", ".join(filter(None, [sheet.title, label]))
            yield Picture(name, caption, _maps(title, cells))


def _maps(heading: str, cells: dict[str, Cell]) -> Figure:
    first = next(iter(cells.values()))
    states = first.values.groupby("state").first()
    maps: dict[str, tuple[pd.Series, pd.Series | None]] = {
        "exact, no limit": (states.true_unlimited, None),
        "exact, within the limit": (states.true_within_limit, None),
    }
    for name, cell in cells.items():
        by_state = cell.values.groupby("state")
        maps[name] = (by_state.value.mean(), by_state.action.agg(lambda a: a.mode()[0]))

    rows, columns = states.row.to_numpy(int), states.column.to_numpy(int)
    shape = (rows.max() + 1, columns.max() + 1)
    side = min(3.4 / shape[1], 3.0 / shape[0], 1.0)
    panel, lines = side * shape[0] + 0.45, -(-len(maps) // 2)
    figure = new_figure(heading, 7.8, panel * lines + 0.5, {})
    every = pd.concat([values for values, _ in maps.values()])
    scale = Normalize(every.min(), every.max())
    signs = next((arrows for name, arrows in ARROWS.items() if name in first.task), None)
    for i, (title, (values, actions)) in enumerate(maps.items()):
        axes = add_axes(figure, 0.3 + 3.8 * (i % 2), 0.3 + panel * (i // 2), 3.4, side * shape[0])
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
    bar = add_axes(figure, 2.4, panel * lines + 0.1, 3.0, 0.1)
    figure.colorbar(image, bar, orientation="horizontal")
    return figure
