"""The layers that `try_remedy` keeps wide, beside NNCF's own choice at ratio=0.8, on samples that chose nothing.

python -m benchmarks.deployment.remedy FOLDER [--int4 DIR]

FOLDER keeps the exports and answers, so a second run goes on from them.
"""

import argparse
import shutil
from dataclasses import replace
from itertools import product
from pathlib import Path

from benchmarks.deployment.material import PROMPTS, one_tile_smolvlm, pictures, write_dataset

from enabler_utils import evaluate
from enabler_utils.deployment.answers import Answers
from enabler_utils.deployment.evaluation import evaluate_candidate, size_of

_LANGUAGE = "openvino_language_model.xml"


def _as_nncf_chooses(remedy, target):
    if not (target / _LANGUAGE).is_file():
        import nncf
        import openvino as ov

        adjust = nncf.AdvancedCompressionParameters(group_size_fallback_mode=nncf.GroupSizeFallbackMode.ADJUST)
        model = ov.Core().read_model(remedy.uncompressed / _LANGUAGE)
        options = {"ratio": 0.8, "group_size": remedy.rounding.group_size, "advanced_parameters": adjust}
        model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT4_ASYM, **options)
        left_out = shutil.ignore_patterns("openvino_language_model.*", "export.*")
        shutil.copytree(remedy.candidate, target, ignore=left_out, dirs_exist_ok=True)
        ov.save_model(model, target / _LANGUAGE, compress_to_fp16=False)
    return target


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--int4", type=Path, help="an int4 export of the one-tile model, if you have one")
    parser.add_argument("--pictures", type=int, default=14, help="up to 20, with two prompts each")
    options = parser.parse_args()
    model = one_tile_smolvlm(options.folder)
    dataset = write_dataset(options.folder / "photographs.jsonl", product(pictures()[: options.pictures], PROMPTS))
    export = {"candidate_model": options.int4} if options.int4 else {"weight_format": "int4"}
    result = evaluate(
        model, dataset, output_dir=options.folder / "outputs", try_remedy=True, max_new_tokens=16, **export
    )
    print(f"{result}\nReport: {result.write_report()}\n", flush=True)

    before, after = result.remedy.trial.before, result.remedy.trial.after
    theirs = replace(before.candidate, folder=_as_nncf_chooses(result.remedy, options.folder / "nncf-ratio-0.8"))
    with result.session.bench as bench:
        mixed = evaluate_candidate(Answers(bench), before.reference, theirs, before.dataset, before.thresholds)
    print(f"| On {len(after.samples)} held-out samples | Weights | KL divergence | Agreement |\n|---|---|---|---|")
    for name, one in (("All layers in int4", before), ("NNCF, ratio=0.8", mixed), ("The remedy", after)):
        cells = [f"{m.shown(m.estimate.value)} ({m.interval})" for m in one.decision.measures[:2]]
        print(f"| {name} | {size_of(one.candidate) / 1e6:.2f} MB | {' | '.join(cells)} |")
    wins = sum(a.kl_divergence < b.kl_divergence for a, b in zip(after.samples, mixed.samples, strict=True))
    print(f"The remedy has a lower KL divergence than NNCF's choice on {wins} of {len(after.samples)} samples.")


if __name__ == "__main__":
    main()
