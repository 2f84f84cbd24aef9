"""Azure's paths and credential."""

import re

from yarl import URL

from cache_app.providers.anthropic.provider import MESSAGES
from cache_app.providers.dialect import Api
from cache_app.providers.openai.provider import INFERENCE, STORED, OpenAI
from cache_app.providers.provider import Account, mounted

_FIRST_WITH_STREAM_OPTIONS = "2024-08"


class AzureAccount(Account):
    def takes_stream_options(self, path: str, query: str) -> bool:
        version = re.search(r"api-version=(\d{4}-\d\d)", query)
        return not (version and path.startswith("/openai/") and version[1] < _FIRST_WITH_STREAM_OPTIONS)

    def _key_headers(self, url: URL) -> dict[str, str]:
        is_claude = "/anthropic/v1/" in url.raw_path
        return dict.fromkeys(("api-key", "x-api-key") if is_claude else ("api-key",), self.credential)


class Azure(OpenAI):
    api = Api.AZURE
    label = "Azure OpenAI"
    price_provider = "azure"
    routes = (
        mounted("/openai/deployments/{model}", INFERENCE)
        | mounted("/openai(/v1)?", INFERENCE | STORED)
        | mounted("/models", INFERENCE)
        | mounted("/anthropic/v1", MESSAGES)
    )
    account = AzureAccount
    openai_paths = "/openai/v1"
    models_path = "/openai/v1/models"
    account_headers = ()
    answer_headers = (b"extra-parameters",)
    replayed_headers = (b"x-ms-served-model",)
    request_id_header = b"apim-request-id"
