"""`withstand.audit`: the audit, for a model and images that are already in memory."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from withstand.attacks.modules import as_classifier, borrowed, on_device
from withstand.auditing.inputs import read_images, read_labels, read_radii
from withstand.auditing.jobs import Job, Place, run_jobs
from withstand.auditing.result import AuditResult
from withstand.auditing.settings import MAX_BRANCHES, AuditSettings
from withstand.importers.classes import chance_warning
from withstand.importers.recognise import class_names
from withstand.importers.scikit import from_scikit
from withstand.records import Array
from withstand.settings import Norm, Seed, parse
from withstand.workers import check_device, exact_arithmetic


@exact_arithmetic()
def audit(
    model: Any,
    x: Any,
    y: Any,
    epsilon: float | str | Iterable[float | str],
    norm: Norm = "linf",
    seed: int = 0,
    prove: bool = True,
    max_branches: int = MAX_BRANCHES,
    *,
    device: str | torch.device = "cpu",
    scheduler: str | None = None,
    resume: str | PathLike[str] | None = None,
    progress: bool = True,
) -> AuditResult:
    """Find, for each image and radius, an input that fools the model or a proof that none exists.

    `model` is a `torch.nn.Module` that returns logits, or scikit-learn's `MLPClassifier` or
    `LogisticRegression`; it is left as it was. `x` is an array or tensor in [0, 1], and `y` holds the true
    labels. `epsilon` is one radius or several: the first gets `max_branches` nodes for each image, and the
    others a tenth. `scheduler` is the address of a Dask scheduler. `resume` is a folder that keeps finished
    chunks until the audit is done. `progress` shows a bar, on a terminal only.
    """
    check_device(str(device))
    images, attack = read_images(x), read_radii(epsilon, norm)
    settings: AuditSettings = parse(AuditSettings, {"prove": prove, "max_branches": max_branches})
    module = model if isinstance(model, nn.Module) else from_scikit(model, torch.tensor(images[:256]))
    module = on_device(module, str(device))
    labels, classes, assumed = read_labels(
        y, len(images), count_outputs(module, images, str(device)), class_names(module)
    )
    job = Job(module, images, labels, attack, settings, parse(Seed, seed, "seed"))
    place = Place(str(device), scheduler, Path(resume) if resume else None, "audit" if progress else "")
    [(record, witnesses)] = run_jobs([job], place)

    warnings = [*assumed, *(finding["message"] for finding in record.findings)]
    warnings += filter(None, [chance_warning(record.prediction, labels, len(classes))])
    if prove and record.no_proofs:
        warnings.append(f"No proofs were tried, so worst_case is only an upper bound: {record.no_proofs}.")
    shown = np.array(classes)[labels]
    shown = shown.astype(np.int64) if all(name.lstrip("-").isdecimal() for name in classes) else shown
    return AuditResult(images, shown, attack.radii, record, witnesses, warnings)


def count_outputs(module: nn.Module, images: Array, device: str = "cpu") -> int:
    sample = torch.tensor(images[:2], device=device)
    with borrowed(module, 0):
        return as_classifier(module, sample).logits(sample.flatten(1)).shape[1]
