"""Second names for weight files, which are too large to copy. Workers use this: standard library only."""

import shutil
import warnings
from pathlib import Path


def link(source: Path, target: Path) -> None:
    """Make `target` name the file `source`: by a symbolic link, else a hard link, and only then by a copy."""
    source = source.resolve()
    try:
        target.symlink_to(source)
    except OSError:
        try:
            target.hardlink_to(source)
        except OSError:
            warnings.warn(f"Copying {source}, since {target.parent} allows no link to it", stacklevel=2)
            shutil.copyfile(source, target)
