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
            group = [one for one in group if one.repair]  # the others pass as they are
            claimed, false = sum(one.is_claimed for one in group), sum(one.is_false for one in group)
            by_lines = sum(one.is_claimed and bool(one.repair.python) for one in group)
            print(f"{title}: {claimed} of {len(group)} repaired ({by_lines} with lines of Python), {false} falsely")
            passed &= not false and (title != next(iter(groups)) or claimed >= _REPAIRED_SHARE * len(group))
    return 0 if passed else 1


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
        "--commands", type=int, nargs="?", const=1000, default=0, metavar="N",
        help="also: do compare, run, evaluate and matrix agree? On N cases spread over the list, or on all",
    )  # fmt: skip
    parser.add_argument("--half", type=int, choices=(1, 2), help="every other case. The counts of both halves add up")
    options = parser.parse_args()

    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))  # the tiny models are built there
    from benchmarks.faults import catalogue, commands, held_out, in_files, score
    from benchmarks.faults.run import run_trials

    from support.bench import shared_bench

    trials = [trial for trial in catalogue.TRIALS if trial.quick or not options.quick]
    trials = held_out.FAULTS if options.held_out else trials
    to_repair = {"Faults in files": catalogue.IN_FILES, **in_files.GROUPS}
    trials = [trial for group in to_repair.values() for trial in group] if options.repair else trials
    if not (trials := [trial for trial in trials if any(text in str(trial) for text in options.only)]):
        parser.error(f"no case has any of {options.only} in its title")
    expressible = list(filter(commands.is_one_picture, trials))
    count = min(options.commands, len(expressible))
    commanded = [expressible[at * len(expressible) // count] for at in range(count)]
    trials = trials[options.half - 1 :: 2] if options.half else trials
    if options.repair:
        with shared_bench() as bench:
            return _repairs(bench, trials, options.seed, to_repair)

    def by_commands(case: Any) -> dict[str, str]:
        return commands.verdicts_of_commands(bench, case) if case.trial in commanded else {}

    started, outcomes = time.monotonic(), []
    with_text = not (options.quick or options.held_out or options.no_text)
    with shared_bench() as bench:
        for outcome in run_trials(bench, trials, options.seed, with_text, by_commands):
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
    if agreed := [outcome.commands_agree for outcome in outcomes if outcome.commands]:
        print(f"\nThe four commands agree on {sum(agreed)} of the {len(agreed)} cases on which they ran.")
    passed = score.meets_targets(outcomes)
    print(
        f"\nTargets {'met' if passed else 'MISSED'}, with seed {options.seed}, in {time.monotonic() - started:.0f} s."
    )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
