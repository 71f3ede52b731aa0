"""The hashes that DVC writes into dvc.lock, without the second that importing DVC takes."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path


def file_hash(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def folder_hash(names: Iterable[str], read: Callable[[str], bytes]) -> str:
    """The hash of a folder whose files have these relative names, less those in our .dvcignore."""
    kept = (name for name in names if "__pycache__/" not in name and not name.endswith((".pyc", ".DS_Store")))
    listing = [{"md5": file_hash(read(name)), "relpath": name} for name in sorted(kept)]
    return file_hash(json.dumps(listing).encode()) + ".dir"


def files_under(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def hash_on_disk(folder: Path) -> str:
    return folder_hash(files_under(folder), lambda name: (folder / name).read_bytes())
