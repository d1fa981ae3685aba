"""Plots, as (rows, columns, 3) uint8 pictures. Labels are never read as markup."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


@contextmanager
def new_figure(width: float, height: float) -> Iterator[Any]:
    import matplotlib
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"text.parse_math": False}):
        yield FigureCanvasAgg(Figure(figsize=(width, height), layout="constrained")).figure


def pixels_of(figure: Any) -> np.ndarray:
    figure.canvas.draw()
    return np.array(figure.canvas.buffer_rgba())[..., :3]


def curves(history: Sequence[Mapping[str, float]], titles: Mapping[str, str], chosen_step: float) -> np.ndarray:
    """Each score of ``titles`` against the time spent in training, with ``chosen_step`` marked."""
    steps = [entry["step"] for entry in history]
    timed = all("minutes" in entry for entry in history)
    times = [entry["minutes"] for entry in history] if timed else steps
    with new_figure(12, 2.6) as figure:
        for axes, (name, title) in zip(figure.subplots(1, len(titles)), titles.items(), strict=True):
            axes.plot(times, [entry.get(name, np.nan) for entry in history], marker="o")
            axes.axvline(np.interp(chosen_step, steps, times), color="grey", linestyle=":")
            axes.set(title=title, xlabel="minutes" if timed else "step")
        return pixels_of(figure)


def box_plots(panels: Mapping[str, Mapping[str, ArrayLike]]) -> np.ndarray:
    """A panel per title, with a box per label; NaN values are left out."""
    with new_figure(12, 3.4) as figure:
        for axes, (title, groups) in zip(
            figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
        ):
            values = [np.asarray(group, float) for group in groups.values()]
            axes.boxplot([group[np.isfinite(group)] for group in values], widths=0.5)
            axes.set_xticks(range(1, len(groups) + 1), list(groups), rotation=30 * (len(groups) > 2))
            axes.set_title(title, fontsize=10)
        return pixels_of(figure)


def scatter_3d(groups: Mapping[str, np.ndarray], titles: Sequence[str]) -> np.ndarray:
    """(N, 3) points for each label."""
    with new_figure(8, 6) as figure:
        axes = figure.add_subplot(projection="3d")
        marks = [axes.scatter(*points.T, s=12, alpha=0.7) for points in groups.values()]
        axes.set(xlabel=titles[0], ylabel=titles[1], zlabel=titles[2])
        axes.set_box_aspect(None, zoom=0.85)
        figure.legend(marks, list(groups), loc="outside right upper")
        return pixels_of(figure)


def flow_picture(picture: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """A (2, H, W) flow as arrows over ``picture``, coloured by their length."""
    step = max(picture.shape[:2]) // 32 + 1
    rows, columns = np.indices(picture.shape[:2])[:, step // 2 :: step, step // 2 :: step]
    down, across = flow[:, rows, columns]
    length = np.hypot(down, across)
    with new_figure(8, 8) as figure:
        axes = figure.add_subplot()
        axes.imshow(picture, alpha=0.5)
        scale = {"angles": "xy", "scale_units": "xy", "scale": max(length.max(), 1e-3) / step}
        figure.colorbar(axes.quiver(columns, rows, across, down, length, **scale), label="Displacement, px", shrink=0.6)
        return pixels_of(figure)
