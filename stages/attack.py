"""Run the study's FGSM and PGD on one model: `python stages/attack.py NAME`."""

import sys

from withstand import environment
from withstand.attacks.running import run_study
from withstand.attacks.settings import AttackSettings
from withstand.data.dataset import Dataset
from withstand.errors import exit_on_error
from withstand.importers.folders import open_members
from withstand.paths import ATTACKS, SPLIT, member_file
from withstand.settings import read_section

if __name__ == "__main__":
    with exit_on_error():
        name = sys.argv[1]
        settings: AttackSettings = read_section(AttackSettings, "attack")
        data, members = Dataset.load(SPLIT / "test.npz"), open_members(name)
        results = run_study(members, data.x, data.y, settings, environment.device(), f"attack {name}")
        for (seed, _), (record, witnesses) in zip(members, results, strict=True):
            record.save(member_file(ATTACKS, name, seed, "record.npz"))
            witnesses.save(member_file(ATTACKS, name, seed, "witnesses.npz"))
