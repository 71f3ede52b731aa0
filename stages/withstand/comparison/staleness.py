"""Were a revision's results made by its own params and code? Judged from dvc.lock, as DVC would.

Unlike `dvc status`, this needs no checkout and no data, and ignores the stages that come after the results.
"""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import yaml
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.resolver import VersionedResolver

from withstand.comparison.revisions import Snapshot
from withstand.errors import InputError
from withstand.reporting.hashes import file_hash, folder_hash
from withstand.reporting.results import Results

FINAL_STAGE = "summarize"
# Its stage reads all of params.yaml, comments included, but only guards against typos and shapes no result.
GUARD = "data/params.checked"
ABSENT = object()
Stage = dict[str, Any]


class _FastLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """libyaml's speed, for the long dvc.lock, with DVC's YAML 1.2, in which `1e-05` is a number."""

    yaml_implicit_resolvers = VersionedResolver(version=(1, 2)).versioned_resolver


def read_yaml(snapshot: Snapshot, path: str) -> dict[str, Any]:
    try:
        text = snapshot.read(path)
        content = yaml.load(text, _FastLoader) if path.startswith("dvc.") else YAML(typ="safe").load(text)
    except FileNotFoundError:
        raise InputError(f"{snapshot.name} has no {path}, so nothing shows what made its results") from None
    except (yaml.YAMLError, YAMLError):
        content = None
    if not isinstance(content, dict):
        raise InputError(f"{path} of {snapshot.name} is corrupt: it is not YAML with keys and values")
    return content


def flatten(value: Any, key: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys."""
    if not isinstance(value, dict):
        return {key: value}
    parts = (flatten(inner, f"{key}.{name}" if key else str(name)) for name, inner in value.items())
    return {name: leaf for part in parts for name, leaf in part.items()}


def differing_keys(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    return [key for key in first | second if first.get(key, ABSENT) != second.get(key, ABSENT)]


def refuse_stale(snapshot: Snapshot, params: dict[str, Any], results: Results) -> None:
    pipeline, lock = read_yaml(snapshot, "dvc.yaml"), read_yaml(snapshot, "dvc.lock")
    try:
        stages = _upstream(_current_stages(pipeline, lock, params))
        reason = next(_reasons(snapshot, stages, params, results), None)
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"dvc.yaml or dvc.lock of {snapshot.name} is corrupt; run `dvc repro`") from None
    if reason:
        advice = "run `dvc repro`" + ("" if snapshot.name == "workspace" else " there and commit the results")
        raise InputError(f"the results of {snapshot.name} are stale: {reason}; {advice}")


def _current_stages(
    pipeline: dict[str, Any], lock: dict[str, Any], params: dict[str, Any]
) -> dict[str, Stage]:
    """The lock keeps the stages of removed models, which no longer matter."""

    def is_current(name: str) -> bool:
        group, _, model = name.partition("@")
        if group not in pipeline["stages"]:
            return False
        section = pipeline["stages"][group].get("foreach")
        members: Any = _look_up(params, section.strip("${} ")) if isinstance(section, str) else ABSENT
        return members is ABSENT or model in map(str, members or ())

    return {name: stage for name, stage in lock["stages"].items() if is_current(name)}


def _upstream(stages: dict[str, Stage]) -> dict[str, Stage]:
    """The final stage and all that feed it, in the order of the lock."""
    needed = [FINAL_STAGE] if FINAL_STAGE in stages else []
    outputs = [(f"{out['path']}/", name) for name, stage in stages.items() for out in stage.get("outs", [])]
    for name in needed:
        for wanted in (f"{_path(dep)}/" for dep in stages[name].get("deps", []) if _path(dep) != GUARD):
            for made, maker in outputs:
                if maker not in needed and (made.startswith(wanted) or wanted.startswith(made)):
                    needed.append(maker)
    return {name: stage for name, stage in stages.items() if name in needed}


def _reasons(
    snapshot: Snapshot, stages: dict[str, Stage], params: dict[str, Any], results: Results
) -> Iterator[str]:
    if FINAL_STAGE not in stages:
        yield f"dvc.lock records no run of {FINAL_STAGE}"
    for name, stage in stages.items():
        for key, used in stage.get("params", {}).get("params.yaml", {}).items():
            for changed in differing_keys(flatten(used, key), flatten(_look_up(params, key), key)):
                yield f"{changed} changed in params.yaml after {name} ran"

    known = {out["path"]: out["md5"] for stage in stages.values() for out in stage.get("outs", [])}
    made = set(known)
    for name, stage in stages.items():
        for dep in stage.get("deps", []):
            if (path := _path(dep)) not in known:
                known[path] = _source_hash(snapshot, path)
            if known[path] not in (None, dep.get("md5")):
                yield f"{path} {'was made anew' if path in made else 'changed'} after {name} ran"
    # The lock has one hash for the folder of all audits, which cannot be held against that of each audit.
    for path, used in results.inputs.items():
        if known.get(path, used) != used:
            yield f"{path} was made anew after {FINAL_STAGE} ran"
    for out in stages[FINAL_STAGE]["outs"]:
        if _content_hash(snapshot, out["path"]) != out["md5"]:
            yield f"{out['path']} is not what {FINAL_STAGE} wrote"


def _source_hash(snapshot: Snapshot, path: str) -> str | None:
    """The present hash of code, or of data under `dvc add`. None for other data, which git need not hold."""
    if path.startswith("stages/") or path.endswith(".py"):
        return _content_hash(snapshot, path)
    try:
        snapshot.read(f"{path}.dvc")
    except FileNotFoundError:
        return None
    return read_yaml(snapshot, f"{path}.dvc")["outs"][0].get("md5")


def _content_hash(snapshot: Snapshot, path: str) -> str:
    try:
        return file_hash(snapshot.read(path))
    except FileNotFoundError:
        return folder_hash(snapshot.files(path), lambda name: snapshot.read(f"{path}/{name}"))


def _path(entry: dict[str, Any]) -> str:
    return PurePosixPath(entry["path"]).as_posix()


def _look_up(params: Any, key: str) -> Any:
    for part in key.split("."):
        params = params.get(part, ABSENT) if isinstance(params, dict) else ABSENT
    return params
