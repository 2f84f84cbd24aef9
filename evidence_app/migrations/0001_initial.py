import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models

import pricing_app.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("cache_app", "0001_initial"),
        ("pricing_app", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="BandEdge",
            fields=[
                ("tokens", models.BigIntegerField(primary_key=True, serialize=False)),
                ("is_applied", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="StoredTariff",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("terms", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Repricing",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("requested_by", models.TextField()),
                ("requested_at", models.DateTimeField(auto_now_add=True)),
                ("activated_at", models.DateTimeField(null=True)),
                ("explanation", models.BinaryField(null=True)),
                (
                    "previous",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="pricing_app.snapshot",
                    ),
                ),
                (
                    "snapshot",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="pricing_app.snapshot"
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Rollup",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("level", models.TextField(db_collation="C")),
                ("grain", models.TextField(db_collation="C")),
                ("start", models.DateTimeField()),
                ("project_id", models.BigIntegerField(null=True)),
                ("rule_id", models.BigIntegerField(null=True)),
                ("key_id", models.BigIntegerField(null=True)),
                ("tag", models.TextField(null=True)),
                ("model", models.TextField(null=True)),
                ("served_model", models.TextField(null=True)),
                ("status", models.TextField(null=True)),
                ("kind", models.TextField(null=True)),
                ("cost_state", models.TextField(null=True)),
                ("snapshot_id", models.IntegerField(null=True)),
                ("unpriced_tariff_id", models.UUIDField(null=True)),
                ("source_tariff_id", models.UUIDField(null=True)),
                ("source_band", models.IntegerField(null=True)),
                ("licence_id", models.BigIntegerField(null=True)),
                ("is_wrong", models.BooleanField(null=True)),
                ("embed_snapshot_id", models.IntegerField(null=True)),
                ("unpriced_embed_tariff_id", models.UUIDField(null=True)),
                ("requests", models.BigIntegerField()),
                ("errors", models.BigIntegerField()),
                ("cost_usd", pricing_app.models.DollarField()),
                ("discount_usd", pricing_app.models.DollarField()),
                ("embed_usd", pricing_app.models.DollarField()),
                ("avoided_ms", models.BigIntegerField()),
                ("input_tokens", models.BigIntegerField(default=0)),
                ("cache_read_tokens", models.BigIntegerField(default=0)),
                ("cache_write_tokens", models.BigIntegerField(default=0)),
                ("cache_write_long_tokens", models.BigIntegerField(default=0)),
                ("audio_input_tokens", models.BigIntegerField(default=0)),
                ("output_tokens", models.BigIntegerField(default=0)),
                ("reasoning_tokens", models.BigIntegerField(default=0)),
                ("audio_output_tokens", models.BigIntegerField(default=0)),
                ("source_input_tokens", models.BigIntegerField(default=0)),
                ("source_cache_read_tokens", models.BigIntegerField(default=0)),
                ("source_cache_write_tokens", models.BigIntegerField(default=0)),
                ("source_cache_write_long_tokens", models.BigIntegerField(default=0)),
                ("source_audio_input_tokens", models.BigIntegerField(default=0)),
                ("source_output_tokens", models.BigIntegerField(default=0)),
                ("source_reasoning_tokens", models.BigIntegerField(default=0)),
                ("source_audio_output_tokens", models.BigIntegerField(default=0)),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("project_id__isnull", False)),
                        fields=["project_id", "level", "grain", "start"],
                        name="rollup_by_project_id",
                    ),
                    models.Index(
                        condition=models.Q(("rule_id__isnull", False)),
                        fields=["rule_id", "level", "grain", "start"],
                        name="rollup_by_rule_id",
                    ),
                    models.Index(
                        condition=models.Q(("key_id__isnull", False)),
                        fields=["key_id", "level", "grain", "start"],
                        name="rollup_by_key_id",
                    ),
                    models.Index(
                        condition=models.Q(("tag__isnull", False)),
                        fields=["tag", "level", "grain", "start"],
                        name="rollup_by_tag",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=(
                            "level",
                            "grain",
                            "start",
                            "project_id",
                            "rule_id",
                            "key_id",
                            "tag",
                            "model",
                            "served_model",
                            "status",
                            "kind",
                            "cost_state",
                            "snapshot_id",
                            "unpriced_tariff_id",
                            "source_tariff_id",
                            "source_band",
                            "licence_id",
                            "is_wrong",
                            "embed_snapshot_id",
                            "unpriced_embed_tariff_id",
                        ),
                        name="one_rollup_a_group",
                        nulls_distinct=False,
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Statement",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("start", models.DateTimeField()),
                ("end", models.DateTimeField()),
                ("title", models.TextField()),
                ("filters", models.JSONField()),
                ("closed_at", models.DateTimeField()),
                ("closed_by", models.TextField()),
                ("document", models.BinaryField()),
                (
                    "project",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="cache_app.project"
                    ),
                ),
                (
                    "restates",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="restatements",
                        to="evidence_app.statement",
                    ),
                ),
                (
                    "snapshot",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="pricing_app.snapshot"
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Row",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("created_at", models.DateTimeField()),
                ("rule_id", models.BigIntegerField(null=True)),
                ("endpoint", models.TextField()),
                ("upstream", models.TextField()),
                ("model", models.TextField()),
                ("served_model", models.TextField()),
                ("stream", models.BooleanField()),
                ("namespace", models.TextField()),
                ("tags", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), size=None)),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("hit", "hit"),
                            ("would_hit", "would_hit"),
                            ("miss", "miss"),
                            ("bypass", "bypass"),
                            ("judging", "judging"),
                        ]
                    ),
                ),
                ("kind", models.TextField(choices=[("exact", "exact"), ("semantic", "semantic")], null=True)),
                ("reason", models.TextField()),
                ("not_stored", models.TextField()),
                ("http_status", models.SmallIntegerField()),
                ("error", models.TextField()),
                ("duration_ms", models.IntegerField()),
                ("provider_request_id", models.TextField()),
                (
                    "usage_source",
                    models.TextField(
                        choices=[
                            ("provider", "provider"),
                            ("replay", "replay"),
                            ("missing", "missing"),
                            ("none", "none"),
                        ]
                    ),
                ),
                ("tariff_id", models.UUIDField(null=True)),
                ("prompt_tokens", models.IntegerField()),
                ("snapshot_id", models.IntegerField()),
                (
                    "cost_state",
                    models.TextField(
                        choices=[
                            ("free", "free"),
                            ("priced", "priced"),
                            ("unpriced", "unpriced"),
                            ("missing", "missing"),
                        ]
                    ),
                ),
                ("cost_usd", pricing_app.models.DollarField(null=True)),
                ("discount_usd", pricing_app.models.DollarField(null=True)),
                ("reported_usd", pricing_app.models.DollarField(null=True)),
                ("source_request", models.UUIDField(null=True)),
                ("source_tariff_id", models.UUIDField(null=True)),
                ("source_prompt_tokens", models.IntegerField()),
                ("source_band", models.IntegerField()),
                ("source_duration_ms", models.IntegerField()),
                ("similarity", models.FloatField(null=True)),
                ("licence_id", models.BigIntegerField(null=True)),
                ("is_wrong", models.BooleanField(db_default=False)),
                ("embed_tariff_id", models.UUIDField(null=True)),
                ("embed_tokens", models.IntegerField()),
                ("embed_snapshot_id", models.IntegerField(null=True)),
                ("embed_usd", pricing_app.models.DollarField(null=True)),
                ("revision", models.SmallIntegerField()),
                ("input_tokens", models.IntegerField(default=0)),
                ("cache_read_tokens", models.IntegerField(default=0)),
                ("cache_write_tokens", models.IntegerField(default=0)),
                ("cache_write_long_tokens", models.IntegerField(default=0)),
                ("audio_input_tokens", models.IntegerField(default=0)),
                ("output_tokens", models.IntegerField(default=0)),
                ("reasoning_tokens", models.IntegerField(default=0)),
                ("audio_output_tokens", models.IntegerField(default=0)),
                ("source_input_tokens", models.IntegerField(default=0)),
                ("source_cache_read_tokens", models.IntegerField(default=0)),
                ("source_cache_write_tokens", models.IntegerField(default=0)),
                ("source_cache_write_long_tokens", models.IntegerField(default=0)),
                ("source_audio_input_tokens", models.IntegerField(default=0)),
                ("source_output_tokens", models.IntegerField(default=0)),
                ("source_reasoning_tokens", models.IntegerField(default=0)),
                ("source_audio_output_tokens", models.IntegerField(default=0)),
                (
                    "key",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="cache_app.proxykey",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="cache_app.project",
                    ),
                ),
            ],
            options={
                "verbose_name": "request",
                "ordering": ["-id"],
                "indexes": [
                    models.Index(fields=["key", "id"], name="row_by_key"),
                    models.Index(fields=["project", "id"], name="row_by_project"),
                    models.Index(condition=models.Q(("cost_state", "unpriced")), fields=["id"], name="row_unpriced"),
                    models.Index(
                        condition=models.Q(("embed_tariff_id__isnull", False), ("embed_usd__isnull", True)),
                        fields=["id"],
                        name="row_unpriced_embed",
                    ),
                ],
            },
        ),
    ]
