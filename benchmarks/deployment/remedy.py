"""The layers that `try_remedy` keeps wide, beside NNCF's own choice at ratio=0.8, on samples that chose nothing.

python -m benchmarks.deployment.remedy FOLDER FP32_EXPORT INT4_EXPORT

Both exports are of SmolVLM-256M-Instruct, and the int4 one has {"size": {"longest_edge": 512}} in its
preprocessor_config.json. FOLDER keeps further exports and answers, so a second run goes on from them.
"""

import argparse
import shutil
from dataclasses import replace
from itertools import product
from pathlib import Path

from benchmarks.deployment.material import PROMPTS, one_tile_smolvlm, pictures, write_dataset

from enabler_utils import evaluate
from enabler_utils.quality.answers import Answers
from enabler_utils.quality.evaluation import evaluate_candidate, size_of
from enabler_utils.quality.loss import Loss, rank_layers, split_samples
from enabler_utils.quality.remedy import choose_remedy, try_remedy
from enabler_utils.report.deployment_views import remedy_title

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
    parser.add_argument("fp32", type=Path)
    parser.add_argument("int4", type=Path)
    parser.add_argument("--pictures", type=int, default=10, help="up to 20, with two prompts each")
    options = parser.parse_args()
    model = one_tile_smolvlm(options.folder)
    dataset = write_dataset(options.folder / "photographs.jsonl", product(pictures()[: options.pictures], PROMPTS))
    settings = {"output_dir": options.folder / "outputs", "max_new_tokens": 16, "min_semantic_score": 0}
    result = evaluate(model, dataset, candidate_model=options.int4, **settings)
    print(f"{result}\nReport: {result.write_report()}\n", flush=True)

    # As `try_remedy` does it, without the runs for each sub-model and setting, which take most of its time.
    whole, (chosen, held_out) = result.evaluation, split_samples(result.evaluation.samples)
    with result.session.bench as bench:
        layers = rank_layers(Answers(bench), whole.reference, whole.candidate, [one.expected for one in chosen])
        names = (tuple(one.name for one in part) for part in (chosen, held_out))
        loss = Loss(*names, kl_divergence=None, causes=(), layers=tuple(layers), notes=())
        remedy = try_remedy(
            Answers(bench), whole, loss, choose_remedy(loss, options.int4, options.fp32, options.folder)
        )
    print(
        f"{remedy_title(remedy, loss)}\nReport: {replace(result, loss=loss, remedy=remedy).write_report()}", flush=True
    )

    before, after = remedy.trial.before, remedy.trial.after
    theirs = replace(before.candidate, folder=_as_nncf_chooses(remedy, options.folder / "nncf-ratio-0.8"))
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
