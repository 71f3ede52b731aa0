"""Reading a user's data."""

from pathlib import Path

from withstand.data.dataset import Dataset
from withstand.data.settings import DataSettings


def read_for_study(settings: DataSettings) -> dict[str, Dataset]:
    return {"all": Dataset.load(Path(settings.path))}
