"""Where the files of earlier releases are kept."""

from support.command import ROOT

STORED = ROOT / "tests" / "stored"
RELEASE = STORED / "v1-release"
FORMAT_2 = STORED / "v2"
