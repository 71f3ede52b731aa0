"""Time every feature beside its best peer, and print a Markdown table. Run nothing else meanwhile."""

import argparse
from pathlib import Path

import torch

import interfaces
import library
import single_attacks
import workloads
from table import Table

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", default="", metavar="REGEX", help="only the jobs that match")
    parser.add_argument("--inputs", nargs="+", choices=workloads.NAMES, default=workloads.NAMES)
    parser.add_argument(
        "--images",
        type=Path,
        default="/usr/share/datasets/fashion-mnist",
        help="7,000 or more 28×28 images in ten classes; default: Debian's dataset-fashion-mnist",
    )
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # a process that has started torch's threads cannot fork one that uses them
    loads, table = workloads.build(arguments.inputs, arguments.images), Table(arguments.jobs)
    for rows in (
        library.training_rows,
        library.attack_rows,
        single_attacks.rows,
        library.inference_row,
        interfaces.rows,
    ):
        for load in loads:
            rows(table, load)
