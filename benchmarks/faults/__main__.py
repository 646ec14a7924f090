"""`python -m benchmarks.faults`, from the repository's root. The exit status is 1 if a target is missed."""

import argparse
import os
import sys
import time
from pathlib import Path
from typing import Any

_REPAIRED_SHARE = 0.9


def _repairs(bench: Any, trials: list[Any], seed: int, groups: dict[str, list[Any]]) -> int:
    from benchmarks.faults.commands import run_repairs

    outcomes, passed = [], True
    for outcome in run_repairs(bench, trials, seed):
        outcomes.append(outcome)
        print(outcome, flush=True)
    for title, members in groups.items():
        if group := [one for one in outcomes if one.trial in members]:
            claimed, false = sum(one.is_claimed for one in group), sum(one.is_false for one in group)
            by_lines = sum(one.is_claimed and bool(one.repair.python) for one in group)
            print(f"{title}: {claimed} of {len(group)} repaired ({by_lines} with lines of Python), {false} falsely")
            passed &= not false and (title != next(iter(groups)) or claimed >= _REPAIRED_SHARE * len(group))
    return 0 if passed else 1


def _commands(bench: Any, trials: list[Any], seed: int) -> int:
    from benchmarks.faults.commands import is_one_picture, run_commands

    agreed = []
    for trial, verdicts in run_commands(bench, list(filter(is_one_picture, trials)), seed):
        agreed.append(len(set(verdicts.values())) == 1)
        print("ok    " if agreed[-1] else "DIFFER", trial, "->", verdicts, flush=True)
    print(f"The four commands agree on {sum(agreed)} of the {len(agreed)} cases that all of them can express.")
    return 0 if all(agreed) else 1


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the subset that CI runs, without the text comparison")
    parser.add_argument("--held-out", action="store_true", help="only the faults that were written after the methods")
    parser.add_argument("--seed", type=int, default=0, help="draws the size of each fault")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="cases with one of these in their title"
    )
    parser.add_argument("--no-text", action="store_true", help="skip the comparison of text on three prompts")
    parser.add_argument("--evidence", action="store_true", help="print the evidence for right answers too")
    parser.add_argument(
        "--repair", action="store_true", help="in place of the diagnosis: try --repair on each fault in files"
    )
    parser.add_argument(
        "--commands", action="store_true", help="in place of the diagnosis: do compare, run, evaluate and matrix agree?"
    )
    options = parser.parse_args()

    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))  # the tiny models are built there
    from benchmarks.faults import catalogue, held_out, in_files, score
    from benchmarks.faults.run import run_trials

    from support.bench import shared_bench

    trials = [trial for trial in catalogue.TRIALS if trial.quick or not options.quick]
    trials = held_out.FAULTS if options.held_out else trials
    to_repair = {"Faults in files": catalogue.IN_FILES, **in_files.GROUPS}
    trials = [trial for group in to_repair.values() for trial in group] if options.repair else trials
    if not (trials := [trial for trial in trials if any(text in str(trial) for text in options.only)]):
        parser.error(f"no case has any of {options.only} in its title")
    if options.repair or options.commands:
        with shared_bench() as bench:
            return (
                _repairs(bench, trials, options.seed, to_repair)
                if options.repair
                else _commands(bench, trials, options.seed)
            )
    started, outcomes = time.monotonic(), []
    with_text = not (options.quick or options.held_out or options.no_text)
    with shared_bench() as bench:
        for outcome in run_trials(bench, trials, options.seed, with_text):
            outcomes.append(outcome)
            explained = outcome.evidence and (options.evidence or options.held_out or not outcome.is_right)
            print(outcome, *[outcome.evidence] * bool(explained), sep="\n        ", flush=True)
        scores = score.semantic_scores(bench, outcomes)
    groups = {
        "Planted faults": catalogue.PLANTED,
        "Held-out faults": held_out.FAULTS,
        "Faults of the installed GenAI": catalogue.FOUND_IN_GENAI,
        "Clean or harmless cases": catalogue.SOUND,
    }
    for title, members in groups.items():
        if group := [outcome for outcome in outcomes if outcome.trial in members]:
            counts = score.fault_counts(group, scores) if members[0].stage else score.sound_counts(group)
            print(f"\n{title}: {len(group)}", *(f"  {name:<46}{count:>3}" for name, count in counts.items()), sep="\n")
    passed = score.meets_targets(outcomes)
    print(
        f"\nTargets {'met' if passed else 'MISSED'}, with seed {options.seed}, in {time.monotonic() - started:.0f} s."
    )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
