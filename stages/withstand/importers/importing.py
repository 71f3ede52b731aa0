"""The import stage's work: open a model, put its logits in the data's order, and say what was seen."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from torch import nn

from withstand.data.dataset import Dataset
from withstand.importers.classes import align_labels, chance_warning
from withstand.importers.folders import INFO
from withstand.importers.recognise import class_names
from withstand.importers.settings import ImportSettings
from withstand.importers.sources import open_source, store
from withstand.network import Network

VALUES_IN_A_BATCH = 2**18
SEEN_IN_TRAINING = (
    "The test images are a random part of the data, so this model may have been trained on them, which "
    "would flatter it. Use data that brings its own test part, or data that the model has never seen."
)


def _costs(model: nn.Module) -> dict[str, Any]:
    if isinstance(model, Network):
        return model.costs()
    weights = list(model.parameters())
    sizes = {"parameters": sum(map(torch.numel, weights)), "bytes": sum(part.nbytes for part in weights)}
    return {**sizes, "multiply_adds": None}


@torch.no_grad()
def import_model(settings: ImportSettings, test: Dataset, random_split: bool, folder: Path) -> dict[str, Any]:
    """Fill `folder` and return its `info.json`. Logit `i` is the data's class `i`; any others follow."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    x = torch.from_numpy(test.x)
    model, recipe = open_source(settings, folder, x)
    batches = x.split(max(2, VALUES_IN_A_BATCH // x[0].numel()))
    logits = torch.cat([model(batch.clone()) for batch in batches])
    outputs = logits.shape[1]
    known, names, warnings = align_labels(test.classes, range(len(test.classes)), outputs, class_names(model))
    others = [logit for logit in range(outputs) if logit not in known]
    classes = [*test.classes, *(names[logit] for logit in others)]
    model = store(model, recipe, [*known.tolist(), *others], classes, folder)
    if warning := chance_warning(logits.argmax(1), known[test.y], outputs):
        warnings.append(warning)
    if random_split:
        warnings.append(SEEN_IN_TRAINING)
    info = {"seeds": [None], "method": "imported", "epsilon": None, "norm": None, **_costs(model)}
    info |= {"classes": classes, "warnings": warnings}
    (folder / INFO).write_text(json.dumps(info, indent=2) + "\n", encoding="utf-8", newline="\n")
    return info
