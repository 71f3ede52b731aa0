"""How often does `withstand compare` report a regression? Run this file for the table in the docs."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import ndtri

import made_up
from withstand.comparison.runs import Run
from withstand.comparison.verdicts import compare

IMAGES = 450
# Clean, worst-case and proved accuracy. No model is at 0%, where a false alarm could hardly occur.
MODELS = {"standard": (0.97, 0.25, 0.24), "pgd": (0.96, 0.54, 0.53), "certified": (0.96, 0.82, 0.81)}
DISAGREEMENT = 0.2  # a network's own noise on an image, against 1 for the spread of difficulty over images
POINT = 0.025  # the shift that moves an accuracy near 50% by one point


@cache
def _template():
    return made_up.results(seeds=[0], examples=0)


def _run(random, difficulty, seeds, spread, drop=0.0, same_images=False):
    """Each network has a shift of its own (`spread`, in points) and noise of its own on each image."""
    models = {}
    for name, accuracies in MODELS.items():
        need = difficulty[name] + DISAGREEMENT * random.normal(size=(len(seeds), IMAGES))
        need += spread * POINT * random.normal(size=(len(seeds), 1))
        need /= np.sqrt(1 + DISAGREEMENT**2 + (spread * POINT) ** 2)
        lost = drop / 100 if name == "pgd" else 0.0
        shifted = 0.0 if same_images else lost
        clean, standing, proved = (need < ndtri(a - shifted * (i > 0)) for i, a in enumerate(accuracies))
        # Some networks are harder to prove than others.
        proved &= random.random(need.shape) > random.uniform(0, 0.04, (len(seeds), 1))
        if same_images:
            hit = random.permutation(IMAGES) < IMAGES * lost / accuracies[1]
            standing, proved = standing & ~hit, proved & ~hit
        radius = np.select([standing, clean], [np.inf, 0.1], 0.0)
        proved_to = np.where(proved, 0.16, -np.inf)
        models[name] = replace(_template().models[name], seeds=seeds, radius=radius, proved_to=proved_to)
    return Run("simulated", replace(_template(), models=models), {})


def regression_rate(trials, seeds=5, spread=1.5, drop=0.0, same_images=False):
    """The share of comparisons that end in exit 1, when `pgd` truly loses `drop` points under attack."""
    random = np.random.default_rng(7)
    alarms = 0
    for _ in range(trials):
        shared = random.normal(size=IMAGES)
        difficulty = {name: 0.8 * shared + 0.6 * random.normal(size=IMAGES) for name in MODELS}
        base = _run(random, difficulty, list(range(seeds)), spread)
        # A change of the model keeps its seeds' numbers, but in the hardest case none of their luck.
        other = list(range(seeds)) if drop else list(range(seeds, 2 * seeds))
        alarms += compare(base, _run(random, difficulty, other, spread, drop, same_images)).regression
    return alarms / trials


if __name__ == "__main__":
    print("seeds  shift  only seeds swapped  5-point drop  the same, on fixed images  10-point drop")
    for seeds, spread in [(5, 1.0), (5, 1.5), (5, 2.0), (10, 2.0), (2, 1.5), (1, 1.5)]:
        cases = [{}, {"drop": 5}, {"drop": 5, "same_images": True}, {"drop": 10}]
        rates = [100 * regression_rate(1000, seeds, spread, **case) for case in cases]
        print(
            "{:5}  {:5}  {:17.1f}%  {:11.1f}%  {:24.1f}%  {:12.1f}%".format(seeds, spread, *rates), flush=True
        )
