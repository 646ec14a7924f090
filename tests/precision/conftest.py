import pytest

from enabler_utils.diagnosis.compression import grade_compression
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.verdict.runners import compare_runners
from support import tiny
from support.bench import ANY_LOSS, runner, shared_bench

PROBE = Probe.ask("image", card(200, 45), "what is it", max_new_tokens=4)


@pytest.fixture
def bench():
    with shared_bench() as bench:
        yield bench


@pytest.fixture(scope="session")
def int4():
    return tiny.export("idefics3", "int4")


@pytest.fixture
def compare(bench):
    """The prototype on another export of the tiny Idefics3, against the prototype on its fp32 export."""

    def run(folder, probes=(PROBE,), reference=None, checkpoint=None, graded=True):
        reference = runner("prototype", "idefics3", **({"folder": reference} if reference else {}))
        comparison = compare_runners(bench, reference, runner("prototype", "idefics3", folder=folder), probes)
        return grade_compression(bench, comparison, checkpoint, ANY_LOSS) if graded else comparison

    return run
