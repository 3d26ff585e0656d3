"""Draws docs/cells.png, and takes docs/page.png of the demo's report. Needs Chromium."""

import shutil
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from playwright.sync_api import sync_playwright

import voroprune
from voroprune.demo import load_sample

DOCS = Path(__file__).parents[1] / "docs"
DEGREES = np.array([10, 38, 52, 120, 150, 215, 300])


def draw_cells() -> None:
    """In two dimensions, a unit token's cell is the wedge of directions that it scores best on."""
    tokens = np.column_stack([np.cos(np.radians(DEGREES)), np.sin(np.radians(DEGREES))])
    ranking = voroprune.rank([tokens], probes=100_000)
    order, errors = ranking.order[0], ranking.errors[0]
    angles = np.linspace(0, 2 * np.pi, 1441)
    probes = np.column_stack([np.cos(angles), np.sin(angles)])
    figure, panels = plt.subplots(1, 4, figsize=(8.4, 2.35), subplot_kw={"projection": "polar"})
    for step, panel in enumerate(panels):
        alive = order[step:]
        winners = alive[np.argmax(probes @ tokens[alive].T, axis=1)]
        for token in alive:
            colour = plt.get_cmap("Set2")(token)
            panel.fill_between(angles, 0, 1, winners == token, color=colour, linewidth=0)
            is_next = token == order[step]
            mark = {"marker": "X", "color": "#c00000"} if is_next else {"marker": "o", "color": "k"}
            panel.plot(np.radians(DEGREES[token]), 0.86, markersize=10 if is_next else 5, **mark)
        panel.set_title(f"{len(alive)} tokens\nnext error {errors[step]:.4f}", fontsize=10)
        panel.set_ylim(0, 1)
        panel.set_axis_off()
    figure.tight_layout()
    figure.savefig(DOCS / "cells.png", dpi=110, bbox_inches="tight")


def shoot_page() -> None:
    docs, queries, qrels = load_sample()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        page = voroprune.report(docs, Path(folder, "page.html"), queries, qrels)
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1000, "height": 850})
        tab.goto(page.path.as_uri())
        tab.screenshot(path=DOCS / "page.png")


if __name__ == "__main__":
    draw_cells()
    shoot_page()
