"""From two runs to a verdict on each model and metric. The method is in docs/compare.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from withstand.comparison.runs import Run
from withstand.comparison.staleness import differing_keys
from withstand.errors import InputError
from withstand.records import Array
from withstand.reporting.results import ModelResults, Results
from withstand.reporting.stats import Estimate
from withstand.reporting.summary import change_between

METRICS = ("clean", "worst_case", "proved")
FALSE_ALARMS = 0.05  # the chance of any false `worse`, shared among all models and metrics
Verdict = Literal["better", "worse", "inconclusive"]


@dataclass
class ClassChange:
    name: str
    points: float
    lost: int
    won: int


@dataclass
class Change:
    model: str
    metric: str
    base: float  # percent
    new: float
    points: Estimate
    verdict: Verdict
    reason: str | None  # why the verdict is not what the interval alone says
    lost: list[int]  # images that most seeds got right before, and no longer do
    won: list[int]
    classes: list[ClassChange]  # those that changed, from the largest loss to the largest gain


@dataclass
class Comparison:
    base: str
    new: str
    norm: str
    epsilon: float
    units: float | None
    part: str
    total: int
    level: float  # of each interval
    tolerance: float
    changes: list[Change]
    below_floor: list[str]
    added: list[str]
    removed: list[str]
    params: dict[str, list[Any]]  # key: its base and new value; None where it is not set
    notes: list[str]

    @property
    def regression(self) -> bool:
        return bool(self.below_floor) or any(change.verdict == "worse" for change in self.changes)


def compare(
    base: Run,
    new: Run,
    *,
    epsilon: float | None = None,
    tolerance: float = 0.0,
    floors: Mapping[str | None, float] | None = None,
) -> Comparison:
    """Raises InputError where any verdict would mislead.

    `tolerance` is the drop, in points, that is not called worse. `floors` holds the least worst_case in
    percent for a model, and under None for all others.
    """
    before, after = base.results, new.results
    common = [name for name in after.models if name in before.models]
    _refuse_unlike(base, new, common)
    epsilon = _common_radius(base, new, epsilon)
    pairs = [
        (name, metric)
        for name in common
        for metric in METRICS
        if metric in before.models[name].attacks and metric in after.models[name].attacks
    ]
    # Two one-sided tests a model: clean accuracy, and the bracket, whose ends move together.
    level = 1 - 2 * FALSE_ALARMS / (2 * len(common))
    changed = differing_keys(base.params, new.params)
    return Comparison(
        base=base.name,
        new=new.name,
        norm=after.norm,
        epsilon=epsilon,
        units=after.data.units,
        part=after.data.part,
        total=after.total,
        level=level,
        tolerance=tolerance,
        changes=[_judge(before, after, name, metric, epsilon, level, tolerance) for name, metric in pairs],
        below_floor=_below_floor(new, epsilon, floors or {}),
        added=[name for name in after.models if name not in common],
        removed=[name for name in before.models if name not in common],
        params={key: [base.params.get(key), new.params.get(key)] for key in changed},
        notes=[f"{name}: {note}" for name in common for note in _notes(base, new, name)],
    )


def _refuse_unlike(base: Run, new: Run, common: list[str]) -> None:
    before, after = base.results, new.results
    if before.data.fingerprint != after.data.fingerprint:
        raise InputError(
            f"the test data differ: {base.name} scored {before.total} {before.data.part} images "
            f"({before.data.fingerprint}) and {new.name} {after.total} {after.data.part} images "
            f"({after.data.fingerprint}); run both on the same data and split"
        )
    if before.norm != after.norm:
        raise InputError(
            f"the norms differ: {base.name} was attacked in {before.norm}, {new.name} in {after.norm}"
        )
    if not common:
        raise InputError(
            f"no model in common: {base.name} has {', '.join(before.models)}, "
            f"and {new.name} has {', '.join(after.models)}"
        )
    for name in common:
        had, has = (results.models[name].provenance.get("attack_budget", {}) for results in (before, after))
        for key in had:
            if has.get(key, had[key]) < had[key]:
                raise InputError(
                    f"{new.name} has a weaker attack budget than {base.name} ({key} {has[key]} against "
                    f"{had[key]}), which would make its models look stronger; attack both alike"
                )


def _common_radius(base: Run, new: Run, wanted: float | None) -> float:
    """The base's headline radius comes first, so that a change cannot pick where it is judged."""
    before, after = base.results, new.results
    shared = [radius for radius in before.epsilons if radius in after.epsilons]
    attacked = [radius for radius in reversed(shared) if radius > 0]
    choices = (
        [before.epsilon, *[after.epsilon] * (after.epsilon > 0), *attacked] if wanted is None else [wanted]
    )
    for choice in choices:
        for radius in shared:
            if abs(radius - choice) <= 1e-3 * radius:  # as it is printed, 0.03137 names 8/255
                return min(shared, key=lambda near: abs(near - choice))
    had, has = (", ".join(f"{radius:.4g}" for radius in results.epsilons) for results in (before, after))
    fault = "no common radius above 0" if wanted is None else f"{wanted:g} is not a common radius"
    raise InputError(f"{fault}: {base.name} has {had}, and {new.name} has {has}")


def _other_effort(before: Results, after: Results, name: str) -> list[str]:
    """What, besides the model itself, may have moved either end of the bracket."""
    had, has = before.models[name], after.models[name]
    causes = [key.replace("_", " ") for key in differing_keys(had.provenance, has.provenance)]
    if before.epsilon != after.epsilon:  # most effort goes to the headline radius
        causes.append("headline radius")
    if (had.no_proofs is None) != (has.no_proofs is None):
        causes.append("use of proofs")
    return causes


def _new_masking(had: ModelResults, has: ModelResults) -> list[str]:
    known = {finding.code for finding in had.findings if finding.masking}
    return [finding.message for finding in has.findings if finding.masking and finding.code not in known]


def _judge(
    before: Results, after: Results, name: str, metric: str, epsilon: float, level: float, tolerance: float
) -> Change:
    had, has = before.models[name], after.models[name]
    correct = before.correct(name, metric, epsilon), after.correct(name, metric, epsilon)
    points = change_between(had, has, correct, level)
    verdict: Verdict = "worse" if points.high < -tolerance else "better" if points.low > 0 else "inconclusive"
    reason = None
    if verdict != "inconclusive" and metric != "clean" and _other_effort(before, after, name):
        # The least and the most that the truth can have changed. With no proofs, a bracket starts at 0.
        least = change_between(had, has, (had.radius > epsilon, has.proved_to >= epsilon), level)
        most = change_between(had, has, (had.proved_to >= epsilon, has.radius > epsilon), level)
        if not (least.low > 0 if verdict == "better" else most.high < -tolerance):
            verdict, reason = "inconclusive", "brackets do not separate"
    if verdict == "better" and _new_masking(had, has):
        verdict, reason = "inconclusive", "new masking warning"
    if points.high < 0 and points.high >= -tolerance:
        reason = "within tolerance"
    shares = correct[0].mean(0), correct[1].mean(0)
    lost, won = (shares[0] > 0.5) & (shares[1] <= 0.5), (shares[0] <= 0.5) & (shares[1] > 0.5)
    return Change(
        model=name,
        metric=metric,
        base=100 * float(correct[0].mean()),
        new=100 * float(correct[1].mean()),
        points=points,
        verdict=verdict,
        reason=reason,
        lost=np.flatnonzero(lost).tolist(),
        won=np.flatnonzero(won).tolist(),
        classes=_by_class(after, shares[1] - shares[0], lost, won),
    )


def _by_class(results: Results, gained: Array, lost: Array, won: Array) -> list[ClassChange]:
    sizes, sums, lost, won = (np.bincount(results.labels, weights) for weights in (None, gained, lost, won))
    points = np.round(100 * sums / np.maximum(sizes, 1), 4) + 0.0
    changes = [
        ClassChange(results.data.classes[label], float(points[label]), int(lost[label]), int(won[label]))
        for label in np.flatnonzero(abs(points) + lost + won)
    ]
    return sorted(changes, key=lambda change: change.points)


def _below_floor(new: Run, epsilon: float, floors: Mapping[str | None, float]) -> list[str]:
    models = new.results.models
    if unknown := [name for name in floors if name is not None and name not in models]:
        raise InputError(f"--floor names {unknown[0]!r}, but {new.name} has only {', '.join(models)}")
    lines = []
    for name in models:
        floor = floors.get(name, floors.get(None, 0.0))
        if (percent := 100 * float(new.results.correct(name, "worst_case", epsilon).mean())) < floor - 1e-9:
            lines.append(f"{name}: worst_case is {percent:.2f}%, below the floor of {floor:g}%")
    return lines


def _notes(base: Run, new: Run, name: str) -> list[str]:
    had, has = base.results.models[name], new.results.models[name]
    notes = [f"new masking warning: {message}" for message in _new_masking(had, has)]
    if causes := _other_effort(base.results, new.results, name):
        notes.append(f"other {' and '.join(causes)}, so a change counts only where the brackets separate")
    for run, model in ((base, had), (new, has)):
        if model.no_proofs:
            notes.append(f"no proofs in {run.name}: {model.no_proofs}")
    if any(len(model.seeds) == 1 and model.seeds != [None] for model in (had, has)):
        notes.append(
            "one seed cannot show how much seeds matter, so a usual spread is assumed; train several"
        )
    return notes
