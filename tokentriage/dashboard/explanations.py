"""Why a request hit, missed or bypassed, in plain words."""

from typing import Any

from cache_app.rules.fingerprint import SAMPLED
from evidence_app.core.outcome import Kind, Status, UsageSource

_PHRASES = {
    "trial": "Only the settings on trial would have matched it.",
    "sampled": "It asks for a fresh answer, by its temperature or by naming an end user, so it was sent and paid for.",
    "no_cache": "The caller asked for a fresh answer (no-cache).",
    "no_store": "The caller asked that nothing be kept (no-store).",
    "max_age": "The entry was older than the caller's max-age.",
    "exact_off": "The rule has the cache switched off.",
    "passed_through": "It is of a kind that is passed through, and not billed.",
    "batch": "It began a batch. Each of the batch's requests gets a row when the batch has ended.",
    "batch_item": "It is one of a batch's requests, at the batch rate.",
    "not_proxied": "Its path is not proxied.",
    "key_info": "The caller read its own key's limits.",
    "key_budget_reserved": "Refused for now: calls in flight had reserved the rest of the key's budget.",
    "project_budget_reserved": "Refused for now: calls in flight had reserved the rest of the project's budget.",
    "server_state": "It reads or writes state held by the provider.",
    "server_tool": "It uses a tool that the provider runs, whose results change.",
    "remote_content": "It points at content held elsewhere, which can change.",
    "background": "It runs in the background at the provider.",
    "side_effect": "The call itself is its purpose.",
    "forward_failed": "It matched in shadow, but the provider refused the call.",
    "leader_not_stored": "An identical call was in flight, and its reply could not be stored.",
    "number_differs": "A similar question was refused: a number differs.",
    "identifier_differs": "A similar question was refused: an identifier or quotation differs.",
    "date_differs": "A similar question was refused: a date differs.",
    "unit_differs": "A similar question was refused: a unit differs.",
    "negation_differs": "A similar question was refused: one of them is negated.",
    "opposite_meaning": "A similar question was refused: it asks the opposite.",
    "direction_differs": "A similar question was refused: the direction differs.",
    "name_differs": "A similar question was refused: a name differs.",
    "qualifier_differs": "A similar question was refused: it is about another kind of the same thing.",
    "differs_beside_shared_text": "A similar question was refused: it asks something else about the same passage.",
    "action_differs": "A similar question was refused: it asks for something else to be done.",
    "person_differs": "A similar question was refused: it is about someone else.",
    "tense_differs": "A similar question was refused: it is about another time.",
    "modality_differs": "A similar question was refused: one asks what may be done, and one what should or must.",
    "accent_differs": "A similar question was refused: an accent makes another word.",
    "context_changed": "A similar question was refused: a passage that its answer may rest on is gone or has changed.",
    "answer_quotes_difference": "A near-identical request was refused: its answer quotes a value that differs.",
    "skipped_overload": "The semantic tier was busy and was skipped.",
    "skipped_unavailable": "The semantic tier was unavailable.",
    "too_long": "The question or its context is too long for the semantic tier.",
    "across_users": "Another end user had asked a similar question.",
    "upstream_error": "The provider answered with an error.",
    "upstream_unreachable": "The provider could not be reached.",
    "upstream_credentials": "The upstream could not get its credentials.",
    "upstream_timeout": "The provider did not answer in time.",
    "upstream_broke_off": "The provider's reply broke off.",
    "unfinished_reply": "The provider's reply did not finish.",
    "shut_down": "TokenTriage shut down during the call.",
    "worker_died": "The worker was killed during the call.",
    "client_left": "The client hung up.",
}
_NOT_STORED = {
    "cut_short": "it was cut short",
    "unfinished_reply": "it did not finish",
    "unreadable_reply": "it could not be read",
    "refused": "it was a refusal",
    "empty_reply": "it was empty",
    "invalid_json_reply": "its JSON does not parse",
    "server_tool": "the provider ran a tool for it",
    "reply_too_large": "it is over the size limit",
    "expiring_link": "it holds a link that expires",
    "zero_ttl": "the caller's TTL was zero",
    "purged": "it was purged while in flight",
}


def why(row: Any) -> str:
    if row.status == Status.JUDGING:
        return "Not a request: a judge model was asked about a pair."
    sentences = [
        _PHRASES.get(code, f"Refused: {code.replace('_', ' ')}.")
        for code in dict.fromkeys((row.reason, row.semantic_note, row.error))
        if code
    ]
    if row.status == Status.PARTIAL_HIT:
        sentences.insert(0, "Inputs of this batch were in the cache, and only the others were sent.")
    elif row.kind:
        likeness = {
            Kind.EXACT: "An identical request",
            Kind.SEMANTIC: f"A similar question (cosine {row.similarity or 0:.3f})",
        }
        was_served = "had been answered"
        if row.status != Status.HIT and row.reason != SAMPLED:
            was_served += "; in shadow, this one was still paid for"
        sentences.insert(0, f"{likeness.get(row.kind, 'A request that differs only in ignored parts')} {was_served}.")
    elif row.status == Status.MISS and not row.reason:
        sentences.insert(0, "Nothing in the cache matched.")
    if row.failed_attempts:
        sentences.append(
            f"It went to {row.upstream} after {' and '.join(one[0] for one in row.failed_attempts)} failed."
        )
    if row.not_stored in _NOT_STORED:
        sentences.append(f"The reply was not stored: {_NOT_STORED[row.not_stored]}.")
    if row.usage_source == UsageSource.ESTIMATED:
        sentences.append("The call ended before the provider gave its full usage, so its cost is an estimate.")
    if row.is_wrong:
        sentences.append("It was flagged as wrong.")
    return " ".join(sentences)
