"""For a fault in serving: a script that needs only GenAI, and holds a request against itself alone."""

from typing import Any

from enabler_utils.diagnosis.hypotheses.serving import OF_THE_SCHEDULER
from enabler_utils.probes.probe import Picture, Probe, Turn
from enabler_utils.report.reproduction.script import Model, Script, picture_files, properties_of, render
from enabler_utils.report.reproduction.writing import Draft
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.serving import ADAPTER_WEIGHTS
from enabler_utils.runners.worker.adapter import Question
from enabler_utils.verdict.results import ProbeComparison
from enabler_utils.verdict.serving.conditions import CONDITIONS


def shows_against_itself(compared: ProbeComparison) -> bool:
    first, of_the_scheduler = compared.describe_divergence(), [cause.name for cause in OF_THE_SCHEDULER]
    return bool(compared.probe.condition or (first and first["cause"] in of_the_scheduler))


class ServingDraft(Draft):
    @property
    def probe(self) -> Probe:
        return self.compared.probe

    @property
    def runners(self) -> list[Runner]:
        return [self.comparison.candidate.moved("CPU", {})]

    @property
    def models(self) -> list[Model]:
        runner, adapter = self.runners[0], self.runners[0].serving.adapter
        export = Model("model", "the folder of the OpenVINO export", runner.folder, self.holds_models)
        return [export, Model("adapter", "the adapter's folder", adapter, self.holds_models)] if adapter else [export]

    @property
    def pictures(self) -> dict[str, Picture]:
        return picture_files(self.probe, "npy")  # which needs no Pillow

    def is_private(self, part: str | Picture) -> bool:
        return self.probe.condition not in CONDITIONS

    def messages(self) -> list[str]:
        return ["The requests and their settings are REQUESTS in the script."]

    def scripts(self) -> list[Script]:
        runner, pipeline, changes = self.runners[0], self.probe.pipeline, self.probe.pipeline.get("scheduler")
        text = render(
            "serving.py",
            models=self.models,
            pictures=self.pictures,
            properties=properties_of(runner),
            scheduler=(changes is not None or runner.scheduler is not None) and runner.scheduler_with(changes or {}),
            requests=list(map(self._request, self.probe.turns)),
            adapter=runner.serving.adapter and ADAPTER_WEIGHTS,
            alpha=runner.serving.alpha,
            streamed=self.probe.turns[0].manner.streamed,
            batching=pipeline.get("batching"),
            lookup=pipeline.get("lookup"),
        )
        return [Script("GenAI answers otherwise as it is served than alone", text, prints_answers=True)]

    def _request(self, turn: Turn) -> dict[str, Any]:
        question = Question(
            self.probe, list(turn.messages), turn.max_new_tokens, len(turn.messages), manner=turn.manner
        )
        names, history = {picture.digest: name for name, picture in self.pictures.items()}, question.tagged_history()
        manner = {k: v for k, v in turn.manner.content().items() if k not in ("crowded", "streamed", "numbered")}
        return manner | {
            "prompt": history[0]["content"] if question.is_plain else history,
            "images": [names[picture.digest] for picture in question.new_pictures()],
            "max_new_tokens": turn.max_new_tokens,
        }
