"""What a new user does: install the package, and run the real model. CI runs these."""

import json
import os
import subprocess
import sys
import sysconfig
import venv

import pytest

from support.command import ROOT, checkpoint, enabler, idefics3, workspace

pytestmark = pytest.mark.slow


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, encoding="utf-8", **options).stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_installed_package_runs_outside_the_checkout(tmp_path, route):
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env" / "bin" / "python"
    packages = run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
    # The dependencies are borrowed. A path in a .pth file brings no .pth of its own, so the checkout stays out.
    (tmp_path / packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (tmp_path / "env" / "share").symlink_to(f"{sys.prefix}/share")  # nbconvert's templates
    if route == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT)
    source = next(tmp_path.glob("dist/*.whl")) if route == "wheel" else f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--ignore-installed", source)
    options = {"cwd": tmp_path, "env": {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}}
    script = "import enabler_utils.port.family as s; print(s.__file__, bool(s.shipped_family('idefics3')))"
    assert run(python, "-c", script, **options).strip() == f"{packages}/enabler_utils/port/family.py True"

    command = python.with_name("enabler")
    run(command, "init", **options)
    assert (tmp_path / "notebooks" / "03_image_text.ipynb").is_file()
    if route == "git":
        run(command, "run", idefics3(), "--steps", "1-2", "-p", "max_new_tokens", 2, **options)
        assert checkpoint(tmp_path / "outputs", 2)["status"] == "passed"
        return
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run(command, "run", "--params", "params/qwen2-vl-350.yaml", **options)
    assert failure.value.returncode == 1
    port = next(c for c in checkpoint(tmp_path / "outputs", 3)["comparisons"] if c["role"] == "port")
    assert port["first_divergence"]["stage"] == "processor"
    assert "169 image tokens against 144" in json.dumps(port["first_divergence"])


def test_real_smolvlm_passes_every_step(tmp_path):
    done = enabler("run", "--params", ROOT / "params" / "smolvlm.yaml", "--output-dir", tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("prototype verified, GenAI port pending")
    for comparison in checkpoint(tmp_path, 3)["comparisons"]:
        assert [stage["verdict"] for stage in comparison["stages"]] == ["match"] * 7
    assert all(report.stat().st_size < 10e6 for report in workspace(tmp_path).glob("*.html"))
