"""The `enabler` command as users run it, and candidates that are wrong in known ways."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

from support import tiny

ROOT = Path(__file__).parents[2]
ENABLER = [sys.executable, "-m", "enabler_utils"]
# Neither side imports torch, so a run takes seconds. For tests of all that lies around a comparison.
QUICK = ["-p", "reference", "prototype-paged", "-p", "candidate", "prototype", "-p", "max_new_tokens", "3"]

_FAMILY = """
import os, time
from enabler_utils.prototype.families.idefics3 import Idefics3InputsEmbedder, Idefics3VisionEncoder

class Encoder(Idefics3VisionEncoder):
    def normalize(self, image):
        pixels = super().normalize(image)
        {vision}
        return pixels

class Family(Idefics3InputsEmbedder):
    vision_encoder_class = Encoder

    def embed_tokens(self, ids):
        embeds = super().embed_tokens(ids)
        {text}
        return embeds
"""


def write_family(path, vision="pass", text="pass"):
    """idefics3, with a statement that may change `pixels` and one that may change `embeds`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_FAMILY.format(vision=vision, text=text), encoding="utf-8")
    return path


def enabler(*arguments, **options):
    return subprocess.run([*ENABLER, *map(str, arguments)], capture_output=True, encoding="utf-8", **options)


def start(*arguments, **options):
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen([*ENABLER, *map(str, arguments)], **quiet, **options)


def idefics3():
    return tiny.export("idefics3")


def workspace(output_dir):
    """The model's folder. That of its twin, if there is one too, has a longer name."""
    return min((path.parent for path in Path(output_dir).glob("*/*/workspace.json")), key=lambda path: len(path.name))


def checkpoint(output_dir, step):
    found = list(workspace(output_dir).glob(f"checkpoints/0{step}_*.json"))
    return json.loads(found[0].read_bytes()) if found else None


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def marked_processes(mark):
    """The live processes that inherited the variable TEST_MARK with this value."""
    listed = psutil.process_iter(["environ", "status"])
    return [p for p in listed if (p.info["environ"] or {}).get("TEST_MARK") == mark and p.info["status"] != "zombie"]
