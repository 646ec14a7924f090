import pytest

from enabler_utils.models.environment import environment_for
from enabler_utils.models.export import export_model, export_warnings
from enabler_utils.models.source import resolve_model
from support import tiny


@pytest.mark.slow
def test_a_warning_of_the_exporter_is_kept_with_the_export(tmp_path):
    source = resolve_model(str(tiny.checkpoint("llama4")))
    export = export_model(source, tmp_path / "ir", environment=environment_for(source.files), log=tmp_path / "log")
    (warning,) = export_warnings(export)
    assert warning.startswith("optimum warns: Model type 'llama4' may have potential accuracy issues")
