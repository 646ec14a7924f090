"""A server's answers to a dataset. It cannot be forced along the reference's tokens, so it runs free."""

from collections.abc import Sequence

from enabler_utils.core.progress import track
from enabler_utils.errors import Blocked
from enabler_utils.probes.length import whole_text_tokenizer
from enabler_utils.quality.answers import Answers, Expected
from enabler_utils.quality.requests import Answer, Prompt
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.serving import REPLIES
from enabler_utils.verdict.serving.counts import Counter, Counts
from enabler_utils.verdict.serving.server import followed_steps, is_same_answer

_ANOTHER = -1  # a token that is not the reference's


class ServerAnswers(Answers):
    def __init__(self, bench: Bench, reference: Runner) -> None:
        super().__init__(bench)
        self._reference = reference
        self._omits_pictures: bool | None = None  # from its counts; known after the first that is off

    def of_candidate(self, runner: Runner, expected: Sequence[Expected], label: str, free: bool = True) -> list[Answer]:
        return [self._answer(runner, one) for one in track(expected, label)]

    def _answer(self, server: Runner, expected: Expected) -> Answer:
        """Its top tokens are known up to the first that is another, which is all that the agreement can count."""
        trace, tokenizer = self.bench.trace(server, expected.probe), whole_text_tokenizer(server.files)
        if trace.failure or not tokenizer:
            raise Blocked(
                f"{expected.probe.name}: {trace.failure.message}"
                if trace.failure
                else "The model has no tokenizer.json to read a server's answers with."
            )
        text, theirs, replies = trace.turns[-1].text or "", expected.answer, trace.info[REPLIES]
        if is_same_answer(replies[-1], text, theirs.text, len(theirs.ids)):
            ids, top_ids, text = theirs.ids, expected.top_ids, theirs.text if replies[-1]["parsed"] else text
        else:
            steps = followed_steps(tokenizer, theirs.ids, text)
            rest = tokenizer.encode(text, add_special_tokens=False).ids[steps + 1 :]
            ids, top_ids = [*theirs.ids[:steps], _ANOTHER, *rest], [*expected.top_ids[:steps], _ANOTHER]
        prompt = self._other_prompt(server, expected, Counts(theirs.prompt.tokens, replies[0]["prompt_tokens"]))
        return Answer(ids, text, top_ids=top_ids, prompt=prompt)

    def _other_prompt(self, server: Runner, expected: Expected, counts: Counts) -> Prompt:
        """Empty unless its count is wrong. An equal count does not show that the ids are equal."""
        first, theirs = expected.probe.turns[0], expected.answer.prompt
        if not (counts.excess and counts.server and counts.reference) or (first.media and not theirs.media_tokens):
            return Prompt()
        if first.media and self._omits_pictures is None:
            counter = Counter(self.bench, self._reference, server)
            self._omits_pictures = not counter.faults(expected.probe, list(first.messages), counts)
        return Prompt() if first.media and self._omits_pictures else Prompt(counts.server, theirs.media_tokens)
