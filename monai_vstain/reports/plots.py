"""Plots, as (rows, columns, 3) uint8 pictures. Labels are never read as markup."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_PANEL_INCHES, _DPI, _LABEL_LETTERS = 3.6, 150, 22


@contextmanager
def new_figure(width: float, height: float) -> Iterator[Any]:
    import matplotlib
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        yield FigureCanvasAgg(Figure(figsize=(width, height), dpi=_DPI, layout="constrained")).figure


def pixels_of(figure: Any) -> np.ndarray:
    figure.canvas.draw()
    return np.array(figure.canvas.buffer_rgba())[..., :3]


def wrapped(label: str) -> str:
    return textwrap.fill(label, _LABEL_LETTERS)


def curves(history: Sequence[Mapping[str, float]], titles: Mapping[str, str], chosen_step: float) -> list[np.ndarray]:
    """The score that chose the weights, then each of ``titles``, against the time spent in training."""
    steps = [entry["step"] for entry in history]
    timed = all("minutes" in entry for entry in history)
    times, plots = [entry["minutes"] for entry in history] if timed else steps, []
    for name, title in {"score": "The score that chose the weights", **titles}.items():
        if any(name in entry for entry in history):
            with new_figure(_PANEL_INCHES, 2.2) as figure:
                axes = figure.add_subplot(title=title, xlabel="minutes" if timed else "step")
                axes.plot(times, [entry.get(name, np.nan) for entry in history], marker="o", markersize=4)
                axes.axvline(np.interp(chosen_step, steps, times), color="grey", linestyle=":")
                plots.append(pixels_of(figure))
    return plots


def box_plots(panels: Mapping[str, Mapping[str, ArrayLike]]) -> list[np.ndarray]:
    """A plot per title, with a box per label, each on a line of its own; NaN values are left out."""
    plots = []
    for title, groups in panels.items():
        values, labels = [np.asarray(group, float) for group in groups.values()], list(map(wrapped, groups))
        lines = max(label.count("\n") for label in labels) + 1
        with new_figure(_PANEL_INCHES, 0.7 + (0.2 + 0.16 * lines) * len(labels)) as figure:
            axes = figure.add_subplot(xlabel=title)
            axes.boxplot([group[np.isfinite(group)] for group in values], widths=0.5, orientation="horizontal")
            axes.set_yticks(range(1, len(groups) + 1), labels)
            axes.locator_params("x", nbins=4)
            axes.invert_yaxis()
            plots.append(pixels_of(figure))
    return plots


def calibration_curve(points: ArrayLike, predicted: str, observed: str) -> np.ndarray:
    """(N, 2) predicted and observed shares, beside the diagonal on which they should lie."""
    with new_figure(_PANEL_INCHES, _PANEL_INCHES) as figure:
        axes = figure.add_subplot(xlabel=predicted, ylabel=observed, xlim=(0, 1.02), ylim=(0, 1.02))
        axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
        axes.plot(*np.transpose(points), marker="o", markersize=4)
        return pixels_of(figure)


def scatter_3d(groups: Mapping[str, np.ndarray], titles: Sequence[str]) -> np.ndarray:
    """(N, 3) points for each label."""
    labels = list(map(wrapped, groups))
    with new_figure(4.6, 4.2 + 0.1 * sum(label.count("\n") + 1 for label in labels)) as figure:
        axes = figure.add_subplot(projection="3d")
        marks = [axes.scatter(*points.T, s=12, alpha=0.7) for points in groups.values()]
        axes.set(xlabel=titles[0], ylabel=titles[1], zlabel=titles[2])
        axes.locator_params(nbins=4)
        axes.set_box_aspect(None, zoom=0.85)
        figure.legend(marks, labels, loc="outside lower center", ncols=2)
        return pixels_of(figure)


def flow_picture(picture: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """A (2, H, W) flow as arrows over ``picture``, coloured by their length."""
    step = max(picture.shape[:2]) // 32 + 1
    rows, columns = np.indices(picture.shape[:2])[:, step // 2 :: step, step // 2 :: step]
    down, across = flow[:, rows, columns]
    length = np.hypot(down, across)
    with new_figure(5.4, 5.4) as figure:
        axes = figure.add_subplot()
        axes.imshow(picture, alpha=0.5)
        scale = {"angles": "xy", "scale_units": "xy", "scale": max(length.max(), 1e-3) / step}
        figure.colorbar(axes.quiver(columns, rows, across, down, length, **scale), label="Displacement, px", shrink=0.6)
        return pixels_of(figure)
