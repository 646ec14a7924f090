import pytest

from enabler_utils.errors import BadInput
from enabler_utils.port.anchors import Edit

SOURCE = """\
void peel(int fruit) {
    log("} // (");  // wash(fruit); }
    if (ripe) {
        // Cold water.
        wash(
            fruit);
    }
}

void slice(int fruit, Knife knife = {}) {
    wash(fruit); dry(1'000);
    serve(fruit, plate(2));
}
"""
PEEL, SLICE = {"within": "void peel("}, {"within": "void slice("}


@pytest.mark.parametrize(
    ("place", "text", "old", "new"),
    [
        (
            {**PEEL, "before": "wash(fruit);"},
            "a();\n\nb();",
            "        // Cold",
            "        a();\n\n        b();\n        // Cold",
        ),
        ({**PEEL, "after": "wash(...);"}, "a();", "  fruit);\n", "  fruit);\n        a();\n"),
        ({"after": "if(ripe){"}, "a();", "(ripe) {\n", "(ripe) {\n        a();\n"),
        ({**SLICE, "replace": "plate(2)"}, "bowl()", "plate(2)", "bowl()"),
        ({"argument_of": "serve("}, "spoon", "plate(2))", "plate(2), spoon)"),
        ({**PEEL, "argument_of": "wash("}, "soap", "  fruit);", "  fruit,\n            soap);"),
    ],
)
def test_edit_lands_at_its_anchor_and_only_once(place, text, old, new):
    edit = Edit(file="fruit.cpp", text=text, **place)
    assert SOURCE.count(old) == 1
    assert edit.applied_to(SOURCE) == SOURCE.replace(old, new)
    assert edit.applied_to(SOURCE.replace(old, new)) == SOURCE.replace(old, new)


def test_edit_is_recognised_after_formatting_and_new_comments():
    edit = Edit(file="fruit.cpp", text="// Why.\nrinse(fruit, twice);", before="serve(")
    reworked = edit.applied_to(SOURCE).replace("Why", "My own words").replace("fruit, twice", "fruit,\n  twice")
    assert edit.applied_to(reworked) == reworked


def test_same_text_goes_into_each_function():
    edits = [Edit(file="fruit.cpp", text="rinse();", before="wash(", **within) for within in (PEEL, SLICE)]
    assert edits[1].applied_to(edits[0].applied_to(SOURCE)).count("rinse();") == 2


@pytest.mark.parametrize(
    ("place", "reason"),
    [
        ({"before": "wash("}, r"exactly one `wash\(` \(found 2\)"),
        ({"before": "ash("}, "found 0"),
        ({"before": "Cold water"}, "found 0"),
        ({**PEEL, "before": "serve("}, r"within `void peel\(` \(found 0\)"),
        ({"within": "void dice(", "before": "serve("}, r"exactly one `void dice\(`"),
        ({"within": "serve(", "before": "plate("}, "a body after"),
        ({**SLICE, "after": "wash(fruit);"}, "no other statement"),
        ({"before": "dry("}, "no other statement"),
    ],
)
def test_unclear_anchor_is_refused(place, reason):
    with pytest.raises(BadInput, match=f"fruit.cpp lacks .*{reason}"):
        Edit(file="fruit.cpp", text="a();", **place).applied_to(SOURCE)


def test_edit_has_one_place():
    with pytest.raises(ValueError, match="needs one of"):
        Edit(file="fruit.cpp", text="a();", before="wash(", after="dry(")
