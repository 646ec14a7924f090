"""The notebooks and parameter files that come with the package."""

from pathlib import Path


def bundled(name: str) -> Path:
    """The `notebooks` or `params` folder: inside the package when it is installed, else in the checkout."""
    package = Path(__file__).parents[1]
    return installed if (installed := package / "bundled" / name).is_dir() else package.parents[1] / name
