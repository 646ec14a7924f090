"""Where the files of the first release are kept."""

from support.command import ROOT

STORED = ROOT / "tests" / "stored"
RELEASE = STORED / "v1-release"
