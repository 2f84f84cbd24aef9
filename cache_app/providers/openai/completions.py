"""OpenAI's legacy completions, whose replies are chat's with a `text` in place of each message."""

from cache_app.providers.dialect import Question
from cache_app.providers.openai.chat import Chat, ChatReader
from cache_app.providers.request_body import Json, Parameters, parameters_of


def _prompts_in(request: Json) -> int:
    prompt = request.get("prompt")
    # An array of numbers is one tokenised prompt.
    return len(prompt) if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int) else 1


class CompletionsReader(ChatReader):
    def _choices(self) -> int:
        return super()._choices() * _prompts_in(self.request)


class Completions(Chat):
    name = "completions"
    path = "/v1/completions"
    reader = CompletionsReader
    turns_field = ""

    def parameters_of(self, request: Json) -> Parameters:
        """Counts as choices all that are billed: `best_of` for each prompt."""
        drawn = max(parameters_of(request).choices, parameters_of({"n": request.get("best_of")}).choices)
        return parameters_of(request | {"n": drawn * _prompts_in(request)})

    def question(self, request: Json) -> Question | None:
        return None  # A prompt is a text to go on with, and no answer to it fits one that is worded differently.
