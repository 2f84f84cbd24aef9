"""Which roles may see each stored field. The pages, the admin, the API and the audit log all follow this table."""

from functools import cache

from django.db.models import Model

from evidence_app.models.ledger import SOURCE_TOKEN_COLUMNS, TOKEN_COLUMNS
from tokentriage.models import Role

Roles = frozenset[Role]

_ALL: Roles = frozenset(Role)
_FINANCE: Roles = frozenset({Role.ADMIN, Role.FINANCE})
"""Dollars, and the requests that they are made from."""
_REVIEW: Roles = frozenset({Role.ADMIN, Role.REVIEWER})
"""The text of review pairs."""
_ADMIN: Roles = frozenset({Role.ADMIN})
"""Any other text of a prompt or an answer, and the installation's own set-up."""
_NOBODY: Roles = frozenset()
"""Secrets, digests and vectors."""

_LIMITS = "requests_per_minute tokens_per_minute"
_BUDGET = "budget_usd budget_period budget_enforce"
_CREDENTIAL = "id name prefix project created_at revoked_at"
_ORIGIN = "key model served_model namespace tags created_at"
_TOKENS = " ".join((*TOKEN_COLUMNS, *SOURCE_TOKEN_COLUMNS))

FIELDS: dict[str, dict[Roles, str]] = {
    "cache_app.Project": {_ALL: f"id slug name allow_provider_state created_at {_LIMITS}", _FINANCE: _BUDGET},
    "cache_app.ProxyKey": {
        _ALL: f"{_CREDENTIAL} expires_at previous_expires_at allowed_models allowed_upstreams {_LIMITS}",
        _FINANCE: _BUDGET,
        _NOBODY: "digest previous_digest",
    },
    "cache_app.Rule": {
        _ALL: """id name priority project key model tag exact sampled scope ttl_seconds semantic share_across_users
            threshold calibration normalized ignore_fields ignore_tool_order trial_ttl_seconds trial_scope
            prompt_cache_marks split_embeddings context_in_tool_results generation last_rematched""",
        _ADMIN: "mask_patterns question_pattern context_patterns",  # They quote the words around what they find.
    },
    "cache_app.Upstream": {
        _ADMIN: "id name format base_url provider region use_machine_identity models fallbacks ask_stream_usage",
        _NOBODY: "encrypted_api_key",
    },
    "cache_app.StoredEntry": {
        _ADMIN: f"id project {_ORIGIN} endpoint expires_at size_bytes packed",
        _NOBODY: "fingerprint end_users",
    },
    "pricing_app.Snapshot": {
        _FINANCE: "id name created_at model_count source_digest file_name imported_by list_name cards rules"
    },
    "pricing_app.Activation": {_FINANCE: "id snapshot activated_at"},
    "evidence_app.Row": {
        _FINANCE: f"""id project {_ORIGIN} rule_id endpoint upstream stream status kind reason not_stored http_status
            error duration_ms provider_request_id usage_source tariff_id prompt_tokens snapshot_id cost_state cost_usd
            discount_usd reported_usd source_request source_tariff_id source_prompt_tokens source_band
            source_duration_ms similarity licence_id is_wrong semantic_note embed_tariff_id embed_tokens
            embed_snapshot_id embed_usd revision is_cost_reported unpriced_fees source_reported_usd source_extras
            shadow_reason is_model_folded summed_tags summed_tariff_id summed_source_tariff_id first_byte_ms
            failed_attempts {_TOKENS}"""
    },
    "evidence_app.Gap": {_FINANCE: "source start end rows cause"},
    "evidence_app.Repricing": {
        _FINANCE: "id snapshot previous requested_by is_rollback requested_at activated_at explanation"
    },
    "evidence_app.Statement": {
        _FINANCE: "id start end title project filters snapshot restates closed_at closed_by document"
    },
    "evidence_app.Sample": {
        _FINANCE: f"id project {_ORIGIN} draw rate size_bytes",
        _ADMIN: "event",
        _NOBODY: "fingerprint end_users",
    },
    "evidence_app.Analysis": {_FINANCE: "project state made_at", _ADMIN: "findings"},
    "evidence_app.Pair": {
        _ALL: "id project rule_id terms similarity agreement is_served licence_id is_erased mark audit_of drawn_at",
        _REVIEW: "question cached_question cached_answer passages leased_to leased_until handed_to",
        _FINANCE: f"{_ORIGIN} request_id cached_key_id cached_tags",
        _NOBODY: "fingerprint cached_fingerprint end_users cached_end_users vectors",
    },
    "evidence_app.Label": {_ALL: "id pair correct by_model labelled_by labelled_at undone_at undone_by"},
    "evidence_app.Flag": {_ALL: "request_id flagged_by flagged_at seconded_by"},
    "evidence_app.Window": {
        _ALL: """id rule_id project kind terms target confidence attempt opened_at first_request last_request size
            thresholds risk_shares arrays""",
        _NOBODY: "whitening",
    },
    "evidence_app.Licence": {
        _ALL: """id window scorer threshold effective_threshold lower_bound sample_count wrong_count unsettled_count
            issued_at audited_at lapses_at ended_at ending withdrawn_at"""
    },
    "auth.User": {
        _ADMIN: """id username first_name last_name email is_active is_staff is_superuser last_login date_joined groups
            user_permissions""",
        _NOBODY: "password",
    },
    "tokentriage.Membership": {_ADMIN: "id user role all_projects projects"},
    "tokentriage.ApiToken": {_ADMIN: f"{_CREDENTIAL} role", _NOBODY: "digest"},
    # `details` holds other models' fields, each of which is shown only as this table allows.
    "tokentriage.AuditEvent": {_FINANCE: "id at actor action kind subject_id subject project_id details"},
    # The admin's history names the fields that changed, and holds no values.
    "admin.LogEntry": {_ALL: "id action_time user content_type object_id object_repr action_flag change_message"},
}

INTERNAL = frozenset(
    {
        *("auth.Group", "auth.Permission", "contenttypes.ContentType", "sessions.Session"),
        *("cache_app.IndexedQuestion", "cache_app.Installation", "cache_app.IssuedId", "cache_app.Purge"),
        *("evidence_app.BandEdge", "evidence_app.Erasure", "evidence_app.Rollup", "evidence_app.StoredTariff"),
        *("evidence_app.KeptName", "evidence_app.PublishedTally", "evidence_app.RecordedTally"),
        *("cache_app.SeenPassage", "evidence_app.EmbedderEdition", "evidence_app.Restore", "evidence_app.WithheldHit"),
        *("evidence_app.Job", "tokentriage.Alert", "tokentriage.LoginAttempt", "tokentriage.SetUpLink"),
    }
)
"""The product's own bookkeeping. No field of these is shown as it is stored."""


@cache
def readers_by_field(model: type[Model]) -> dict[str, Roles]:
    """Maps each field, and a foreign key's `_id` name, to its readers. A field that the table lacks has none."""
    listed = {name: roles for roles, names in FIELDS.get(model._meta.label, {}).items() for name in names.split()}
    return {
        name: listed.get(field.name, _NOBODY)
        for field in (*model._meta.concrete_fields, *model._meta.many_to_many)
        for name in (field.name, field.attname)
    }


def readers_of(model: type[Model], *fields: str) -> Roles:
    """The roles that may see all of these fields."""
    return _ALL.intersection(*(readers_by_field(model)[name] for name in fields))
