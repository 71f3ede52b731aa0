"""The work of `withstand audit`, apart from its arguments so that `--help` needs no torch."""

import json
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np

from withstand.api import count_outputs
from withstand.auditing.inputs import read_radii
from withstand.auditing.jobs import Job, Place, run_jobs
from withstand.auditing.result import AuditResult
from withstand.auditing.settings import AuditSettings
from withstand.data.reading import read_for_audit
from withstand.importers.classes import align_labels, chance_warning
from withstand.importers.loading import load_model
from withstand.importers.recognise import class_names
from withstand.network import Network
from withstand.report.page import write_report
from withstand.reporting.collect import MemberRecords, ModelRecords, collect
from withstand.reporting.results import Results
from withstand.reporting.settings import ReportSettings
from withstand.reporting.tables import aligned, printable, threat_text
from withstand.settings import Seed, parse
from withstand.workers import check_device

FORMAT_VERSION = 1
NAME = "model"


def audit_files(arguments: Namespace) -> None:
    given = vars(arguments)
    attack = read_radii(arguments.epsilon, arguments.norm)
    depth = {} if arguments.max_branches is None else {"max_branches": arguments.max_branches}
    settings: AuditSettings = parse(AuditSettings, {"prove": not arguments.no_prove, **depth})
    report: ReportSettings = parse(ReportSettings, {"examples": arguments.examples})
    seed: int = parse(Seed, arguments.seed, "--seed")
    check_device(arguments.device)
    data = read_for_audit(arguments.data, **{key: given[key] for key in ("range", "label", "shape", "limit")})
    options = {key: given[key] for key in ("model_range", "mean", "std", "classes", "channels")}
    model = load_model(arguments.model, seed=arguments.model_seed, x=data.x, **options)
    labels, classes, warnings = align_labels(
        data.classes, data.y, count_outputs(model, data.x), class_names(model)
    )
    data = replace(data, y=labels, classes=classes)

    out: Path = arguments.out
    out.mkdir(parents=True, exist_ok=True)
    place = Place(arguments.device, arguments.scheduler, out / ".chunks", "audit")
    [(record, witnesses)] = run_jobs(
        [Job(model, data.x, labels, attack, settings, seed, targeted=True)], place
    )

    warnings += filter(None, [chance_warning(record.prediction, labels, len(classes))])
    info = {
        "method": "imported",
        "warnings": warnings,
        **(model.costs() if isinstance(model, Network) else {}),
    }
    results = collect(
        data,
        {NAME: ModelRecords(info, [MemberRecords(None, record, witnesses)])},
        norm=attack.norm,
        epsilon=attack.epsilon,
        epsilons=attack.radii,
        examples=report.examples,
        warnings=data.warnings,
    )
    names = np.array([_inert(name) for name in classes])
    lines = [line.removeprefix(f"{NAME}: ") for line in results.warnings()]
    result = AuditResult(data.x, names[labels], attack.radii, record, witnesses, lines)
    _write(result, results, out)
    _print(result, results, out)
    if report.examples is None and not len(results.examples.index):
        print("The report shows none of your images. To show some, add --examples 24.")
    for warning in result.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


def _inert(name: str) -> str:
    """A leading quote keeps a spreadsheet from running a class name as a formula."""
    return f"'{name}" if name.startswith(tuple("=+-@\t\r")) and not name[1:].isdecimal() else name


def _write(result: AuditResult, results: Results, out: Path) -> None:
    write_report(results, out / "report.html", "--examples")
    verdicts = result.verdicts
    verdicts.to_csv(out / "verdicts.csv", index=False, lineterminator="\n")
    broken = verdicts[verdicts["verdict"] == "broken"]
    index = broken["index"].to_numpy()
    x = result.nearest.x[index].reshape(-1, *result.x.shape[1:])
    np.savez(out / "witnesses.npz", index=index, epsilon=broken["epsilon"].to_numpy(), x=x)
    counts = result.counts.assign(clean=len(result.x) - result.counts["misclassified"])
    summary = {
        "format_version": FORMAT_VERSION,
        "norm": results.norm,
        "total": len(result.x),
        "epsilon": results.epsilon,
        "radii": counts.reset_index().to_dict("records"),
        "no_proofs": result.no_proofs,
        "warnings": result.warnings,
    }
    (out / "summary.json").write_text(json.dumps(summary, indent=2) + "\n", newline="\n")


def _print(result: AuditResult, results: Results, out: Path) -> None:
    total, counts = len(result.x), result.counts
    correct = total - counts["misclassified"].iloc[0]
    rows = [["radius", "broken", "undecided", "proved", "robust accuracy"]]
    for epsilon, row in zip(result.epsilons, counts.to_dict("records"), strict=True):
        low, high = (f"{row[key] / total:.2%}" for key in ("proved", "worst_case"))
        bracket = f"at most {high}" if result.no_proofs else high if low == high else f"{low} to {high}"
        threat = threat_text(results.norm, epsilon, results.data.units)
        rows.append([threat, *(str(row[key]) for key in rows[0][1:4]), bracket])
    print(f"Clean: {correct} of {total} correct ({correct / total:.2%})\n{aligned(rows)}")
    if result.no_proofs:
        print(f"No proofs: {printable(result.no_proofs)}")
    print(f"Wrote verdicts.csv, witnesses.npz, summary.json and report.html to {out}", flush=True)
