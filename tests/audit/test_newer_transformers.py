"""Files that transformers 5 wrote, and its own loader, which renames and ties weights in other ways."""

import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from enabler_utils.core.jobs.connection import run_jobs
from enabler_utils.models.environment import environment_for_family
from enabler_utils.verdict.audit.model import LoadAndAudit
from support import tiny
from support.tiny.copies import copy_of, edit_json

SAVE = """
import sys, transformers
for theta, folder in zip((10000, 100000), sys.argv[1:]):
    config = transformers.AutoConfig.from_pretrained(folder)
    config.text_config.rope_parameters["rope_theta"] = theta
    config.save_pretrained(folder)
"""


@pytest.fixture(scope="module")
def version_5():
    return environment_for_family("gemma4").variables()


def test_a_config_from_version_5_counts_only_where_version_4_misreads_it(tmp_path, version_5):
    sound, misread = (copy_of(tiny.checkpoint("smolvlm"), tmp_path / name) for name in "ab")
    subprocess.run([sys.executable, "-c", SAVE, sound, misread], env=version_5, check=True)
    jobs = [LoadAndAudit(folder, True, False) for folder in (sound, misread)]
    audits = run_jobs(jobs, tmp_path / "log", "Audit", environment_for_family("smolvlm").variables())
    (nothing, (found,)) = (audit.findings for audit in audits)
    assert nothing == ()
    assert (found.cause, found.blocks) == ("ignored_setting", True) and "rope_theta 100000" in found.text


def test_the_loader_of_version_5_is_followed_too(tmp_path, version_5):
    damaged, untied = (copy_of(tiny.checkpoint("llava"), tmp_path / name) for name in "ab")
    tensors = load_file(damaged / "model.safetensors")
    tensors["language_model.model.norm.lora_A.weight"] = np.ones(2, np.float32)
    del tensors["language_model.model.norm.weight"]
    save_file(tensors, damaged / "model.safetensors", {"format": "pt"})
    edit_json(untied / "config.json", tie_word_embeddings=True)  # version 5 keeps a head that differs
    folders = (tiny.checkpoint("gemma4"), tiny.checkpoint("qwen2_vl"), untied, damaged)
    audits = run_jobs([LoadAndAudit(folder, True, False) for folder in folders], tmp_path / "log", "Audit", version_5)
    assert not any(audit.unchecked for audit in audits)
    causes = [[finding.cause for finding in audit.findings] for audit in audits]
    assert causes == [[], [], [], ["made_up_weights", "ignored_weights"]]
