from django.db import migrations

_FACETS = """
    model, served_model, status, kind, cost_state, snapshot_id, source_tariff_id, source_band, licence_id, is_wrong,
    semantic_note, embed_snapshot_id
"""
_BUCKETS = (
    "input",
    "cache_read",
    "cache_write",
    "cache_write_long",
    "audio_input",
    "output",
    "reasoning",
    "audio_output",
)
_MEASURES = {
    "requests": "1",
    "errors": "(error <> '')::int",
    **{name: f"coalesce({name}, 0)" for name in ("cost_usd", "discount_usd", "embed_usd")},
    "held_usd": "CASE WHEN cost_usd IS NULL THEN coalesce(held_usd, 0) ELSE 0 END",
    "avoided_ms": "CASE WHEN status = 'hit' THEN greatest(source_duration_ms - duration_ms, 0) ELSE 0 END",
    **{f"{side}{bucket}_tokens": f"{side}{bucket}_tokens" for side in ("", "source_") for bucket in _BUCKETS},
}
_GROUPED = f"project_id, rule_id, key_id, tag, unpriced_tariff_id, unpriced_embed_tariff_id, {_FACETS}"
_INSERT = f"INSERT INTO evidence_app_rollup (level, grain, start, {_GROUPED}, {', '.join(_MEASURES)})"
_DAYS = f"""
    {_INSERT} SELECT 'key and tag', 'day', date_trunc('day', created_at, 'UTC'), project_id, coalesce(rule_id, 0),
        key_id, tag, CASE WHEN cost_state = 'unpriced' THEN tariff_id END,
        CASE WHEN embed_usd IS NULL THEN embed_tariff_id END, {_FACETS},
        {", ".join(f"sum({value})" for value in _MEASURES.values())}
    FROM evidence_app_row, unnest(tags) tag GROUP BY 3, 4, 5, 6, 7, 8, 9, {_FACETS}
"""
_MONTHS = f"""
    {_INSERT} SELECT level, 'month', date_trunc('month', start, 'UTC'), {_GROUPED},
        {", ".join(f"sum({name})" for name in _MEASURES)}
    FROM evidence_app_rollup WHERE level = 'key and tag' GROUP BY 1, 3, {_GROUPED}
"""


class Migration(migrations.Migration):
    dependencies = [
        ("evidence_app", "0008_periodic_work"),
    ]

    operations = [
        migrations.RunSQL([_DAYS, _MONTHS], "DELETE FROM evidence_app_rollup WHERE level = 'key and tag'"),
    ]
