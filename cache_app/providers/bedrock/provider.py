"""Bedrock's paths and errors."""

import msgspec

from cache_app.providers.anthropic.provider import MESSAGES
from cache_app.providers.bedrock.account import BedrockAccount, are_aws_keys
from cache_app.providers.bedrock.converse import Converse, CountTokens
from cache_app.providers.bedrock.invoke import REPLAYED_HEADERS, Invoke
from cache_app.providers.cacheability import Bypass, Cacheability
from cache_app.providers.dialect import Api
from cache_app.providers.errors import ProxyError
from cache_app.providers.openai.chat import Chat
from cache_app.providers.openai.responses import Responses
from cache_app.providers.provider import Account, Provider, mounted

_EXCEPTIONS = {
    401: b"AccessDeniedException",
    403: b"AccessDeniedException",
    404: b"ResourceNotFoundException",
    429: b"ThrottlingException",
    502: b"ServiceUnavailableException",
    503: b"ServiceUnavailableException",
    504: b"ModelTimeoutException",
}


class Bedrock(Provider):
    api = Api.BEDROCK
    label = "Amazon Bedrock"
    price_provider = "bedrock"
    routes = {
        "POST /model/{model_path}/converse(-stream)?": Converse(),
        "POST /model/{model_path}/invoke(-with-response-stream)?": Invoke(),
        "POST /model/{model_path}/count-tokens": CountTokens(),
        "POST /openai/v1/chat/completions": Chat(),
        "POST /openai/v1/responses": Responses(),
    } | mounted("/anthropic/v1", MESSAGES)
    account = BedrockAccount
    has_machine_identity = True
    openai_paths = "/openai/v1"
    models_path = ""
    answer_headers = (b"x-amzn-bedrock-",)
    replayed_headers = REPLAYED_HEADERS
    request_id_header = b"x-amzn-requestid"

    def check_headers(self, headers: dict[bytes, bytes], cacheability: Cacheability) -> None:
        cacheability.flag(Bypass.SERVER_STATE, b"x-amzn-bedrock-guardrailidentifier" in headers)

    def credential_problem(self, credential: str) -> str | None:
        if are_aws_keys(credential) and not all(credential.split(":")):
            return "Write AWS keys as ACCESS_KEY_ID:SECRET_ACCESS_KEY, with :SESSION_TOKEN if they are temporary."
        return None

    def set_up_problem(self, account: Account) -> tuple[str, str] | None:
        if isinstance(account, BedrockAccount) and account.needs_signature and not account.aws_region:
            return "region", "A signature needs the region, such as us-east-1, and the address does not name one."
        return None

    def error_body(self, error: ProxyError, request_id: str | None = None) -> bytes:
        return msgspec.json.encode({"message": str(error)})

    def error_headers(self, error: ProxyError) -> list[tuple[bytes, bytes]]:
        usual = b"InternalServerException" if error.status >= 500 else b"ValidationException"
        is_spent = error.status == 429 and not error.retry  # boto3 would retry what it takes for throttling.
        return [
            (
                b"x-amzn-errortype",
                b"ServiceQuotaExceededException" if is_spent else _EXCEPTIONS.get(error.status, usual),
            )
        ]
