"""Helpers for looking at what a report holds."""

from dataclasses import replace

from bs4 import BeautifulSoup

from enabler_utils.verdict.evidence import Evidence
from enabler_utils.verdict.results import Comparison, ProbeComparison
from enabler_utils.verdict.runners import compare_traces

HOSTILE = "<script>x</script><img src=x onerror=y> $\\frac{ **bold** [a](b.html) | \x1b[2J \u202e 你好 नमस्ते 🙂"


def parsed(html):
    return BeautifulSoup(str(html), "html.parser")


def text_of(shown):
    """The words of a fragment, or of a figure."""
    if hasattr(shown, "findobj"):
        return " ".join(found.get_text() for found in shown.findobj(lambda artist: hasattr(artist, "get_text")))
    return parsed(shown.html).get_text(" ")


def assert_inert(html):
    page = parsed(html)
    assert not page.find_all(["script", "iframe", "link", "object"])
    assert all(image["src"].startswith("data:") for image in page.find_all("img"))
    assert not [name for element in page.find_all(True) for name in element.attrs if name.startswith("on")]
    assert not [link for link in page.find_all("a") if ":" in link["href"] or link["href"].startswith("/")]
    assert "\x1b" not in html and "\u202e" not in html


def at_face_value(probe, files, reference, trace):
    """Two traces compared with no reruns."""
    stages = compare_traces(probe, files, reference, trace, trace)
    return ProbeComparison(Evidence(probe, reference, trace, {}), tuple(stages.values()))


def with_probe(compared, probe):
    return replace(compared, evidence=replace(compared.evidence, probe=probe))


def tampered(comparison, probe, changes):
    """That probe compared again, after functions by key have changed the candidate's tensors. None removes one."""
    compared = comparison[probe]
    turn = compared.candidate.turns[0]
    tensors = {key: changes.get(key, lambda same: same)(turn.tensors[key].copy()) for key in turn.tensors}
    kept = {key: tensor for key, tensor in tensors.items() if tensor is not None}
    trace = replace(compared.candidate, turns=[replace(turn, tensors=kept)])
    changed = at_face_value(compared.probe, comparison.reference.files, compared.reference, trace)
    probes = [changed if each is compared else each for each in comparison.probes]
    return Comparison(comparison.reference, comparison.candidate, probes)
