"""The one audit behind the pipeline, the command and the API: prepare, cut into chunks, run, join."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from withstand.attacks.modules import as_classifier, borrowed, on_device
from withstand.attacks.settings import AttackSettings
from withstand.auditing import checks
from withstand.auditing.cascade import Chunk, Outcome, Subject, audit_chunk
from withstand.auditing.cluster import connect, run_on_cluster
from withstand.auditing.findings import Finding
from withstand.auditing.fingerprints import ATTACK_CODE, PROOF_CODE, code_digest
from withstand.auditing.resuming import ChunkStore
from withstand.auditing.settings import AuditSettings
from withstand.importers.recognise import NotAChain, recognise
from withstand.network import Network
from withstand.progress import progress_bar
from withstand.records import Array, AuditRecord, Witnesses
from withstand.workers import check_device, even_slices, exact_arithmetic, run_units

MAX_MULTIPLY_ADDS = 200_000_000  # past this, even the first bounds take minutes an image
STEERED_IMAGES = 1000  # targeted success between classes is measured on this many


@dataclass(frozen=True)
class Job:
    module: nn.Module
    x: Array  # [images, *shape] float32 in [0, 1]
    labels: Array  # [images] indices of logits
    attack: AttackSettings
    audit: AuditSettings
    seed: int = 0
    known: Witnesses | None = None
    targeted: bool = False


@dataclass(frozen=True)
class Place:
    """Where and how a job runs. Nothing here is a setting of its result."""

    device: str = "cpu"
    scheduler: str | None = None
    chunk_folder: Path | None = None
    title: str = ""  # of the progress bar, if there is to be one


def chunk_size(subject: Subject, images: int) -> int:
    """Large enough to keep batches full, small enough to share the work and to lose little in a crash."""
    view = subject.view
    cost = view.costs()["multiply_adds"] if isinstance(view, Network) else 256 * math.prod(subject.shape)
    size = min(max(2**24 // max(cost, 1), 8), 256) * (1 if subject.device == "cpu" else 16)
    return min(size, max(8, math.ceil(images / 2)))


def _prepare(job: Job, device: str) -> tuple[Subject, list[Finding], str | None]:
    """The subject, what the first checks found, and why there will be no proofs, if so."""
    module = on_device(job.module, device)
    sample = torch.tensor(job.x[:: math.ceil(len(job.x) / checks.SAMPLE)], device=device)
    with borrowed(module, job.seed):
        judge = as_classifier(module, sample)
        network, no_proofs = None, None if job.audit.prove else "proofs were turned off"
        try:
            chain = on_device(recognise(module, sample), device)
            assert isinstance(chain, Network)
            if chain.costs()["multiply_adds"] > MAX_MULTIPLY_ADDS:
                raise NotAChain(f"the model takes more than {MAX_MULTIPLY_ADDS:,} multiply-adds an image")
            network = chain
        except NotAChain as reason:
            no_proofs = no_proofs or str(reason)
        view, findings = checks.diagnose(judge, network, sample.flatten(1), job.seed)
    subject = Subject(
        module,
        judge,
        view,
        None if no_proofs else network,
        any(finding.masking for finding in findings),
        job.x.shape[1:],
        job.attack,
        job.audit.max_branches,
        job.seed,
        device,
    )
    return subject, findings, no_proofs


def _chunks(job: Job, size: int) -> list[Chunk]:
    flat, steered = job.x.reshape(len(job.x), -1), STEERED_IMAGES * job.targeted
    return [
        Chunk(
            rows.start,
            flat[rows],
            job.labels[rows],
            job.known and job.known.take(rows),
            max(0, steered - rows.start),
        )
        for rows in even_slices(len(flat), size)
    ]


def _join(
    job: Job, outcomes: list[Outcome], findings: list[Finding], no_proofs: str | None
) -> tuple[AuditRecord, Witnesses]:
    def joined(name: str) -> Array:
        return np.concatenate([getattr(outcome, name) for outcome in outcomes])

    signs: Counter[str] = Counter()
    for outcome in outcomes:
        signs.update(outcome.signs)
    prediction = joined("clean_prediction")
    findings = findings + checks.review(signs, torch.tensor(prediction), torch.tensor(job.labels))
    record = AuditRecord(
        prediction,
        joined("proved_to"),
        joined("proved_by"),
        np.sum([outcome.targeted_hits for outcome in outcomes], axis=0),
        np.sum([outcome.targeted_tried for outcome in outcomes], axis=0),
        [asdict(finding) for finding in findings],
        no_proofs,
        {
            "attack_budget": {"steps": job.attack.steps, "restarts": job.attack.restarts},
            "proof_budget": {"max_branches": job.audit.max_branches, "prove": int(job.audit.prove)},
            "attack_code": code_digest(ATTACK_CODE),
            "proof_code": code_digest(PROOF_CODE),
        },
    )
    return record, Witnesses(*map(joined, ("radius", "x", "prediction", "found_by")))


def run_jobs(jobs: Sequence[Job], place: Place) -> list[tuple[AuditRecord, Witnesses]]:
    """Audit several models at once, so that their chunks share the workers."""
    check_device(place.device)
    with ExitStack() as stack:
        client = stack.enter_context(connect(place.scheduler)) if place.scheduler else None
        stack.enter_context(exact_arithmetic())
        prepared = [_prepare(job, place.device) for job in jobs]
        subjects = [subject for subject, _, _ in prepared]
        stores = (
            [ChunkStore(place.chunk_folder, subject) for subject in subjects] if place.chunk_folder else []
        )
        work = [
            (number, chunk)
            for number, job in enumerate(jobs)
            for chunk in _chunks(job, chunk_size(subjects[number], len(job.x)))
        ]
        done = {
            index: outcome
            for index, (number, chunk) in enumerate(work)
            if stores and (outcome := stores[number].load(chunk))
        }
        left = [index for index in range(len(work)) if index not in done]
        pairs = [(subjects[work[index][0]], work[index][1]) for index in left]
        finishing = (
            run_on_cluster(client, pairs)
            if client
            else run_units([partial(audit_chunk, *pair) for pair in pairs], place.device)
        )
        total = sum(len(job.x) for job in jobs)
        bar = stack.enter_context(progress_bar(place.title, total, "image"))
        bar.update(sum(len(outcome.radius) for outcome in done.values()))
        for position, outcome in stack.enter_context(closing(finishing)):
            number, chunk = work[left[position]]
            done[left[position]] = outcome
            if stores:
                stores[number].save(chunk, outcome)
            bar.update(len(chunk.x))

    results = [
        _join(
            job,
            [done[index] for index, (owner, _) in enumerate(work) if owner == number],
            *prepared[number][1:],
        )
        for number, job in enumerate(jobs)
    ]
    for store in stores:
        store.remove()
    return results
