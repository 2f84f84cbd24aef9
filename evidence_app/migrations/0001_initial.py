import django.contrib.postgres.fields
import django.db.models.deletion
import django.utils.timezone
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
            name="Flag",
            fields=[
                ("request_id", models.UUIDField(primary_key=True, serialize=False)),
                ("flagged_by", models.TextField()),
                ("flagged_at", models.DateTimeField(default=django.utils.timezone.now)),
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
            name="Pair",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("fingerprint", models.BinaryField()),
                ("model", models.TextField()),
                ("served_model", models.TextField()),
                ("namespace", models.TextField()),
                ("tags", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), size=None)),
                ("end_users", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), size=None)),
                ("created_at", models.DateTimeField()),
                ("request_id", models.UUIDField(unique=True)),
                ("rule_id", models.BigIntegerField()),
                ("terms", models.TextField()),
                ("similarity", models.FloatField()),
                ("is_served", models.BooleanField()),
                ("licence_id", models.BigIntegerField(null=True)),
                ("cached_fingerprint", models.BinaryField()),
                ("cached_key_id", models.BigIntegerField()),
                ("cached_tags", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), size=None)),
                (
                    "cached_end_users",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), size=None),
                ),
                ("is_erased", models.BooleanField(default=False)),
                ("question", models.TextField()),
                ("cached_question", models.TextField()),
                ("cached_answer", models.TextField()),
                ("vectors", models.BinaryField()),
                ("mark", models.SmallIntegerField(default=-1)),
                ("drawn_at", models.DateTimeField(null=True)),
                ("leased_to", models.TextField(default="")),
                ("leased_until", models.DateTimeField(null=True)),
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
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Label",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("correct", models.BooleanField(help_text="Null for a skip.", null=True)),
                (
                    "by_model",
                    models.BooleanField(
                        default=False,
                        help_text="A judge's suggestion. It never licenses.",
                        verbose_name="model-labelled",
                    ),
                ),
                ("labelled_by", models.TextField()),
                ("labelled_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("undone_at", models.DateTimeField(null=True)),
                ("undone_by", models.TextField(blank=True)),
                (
                    "pair",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="labels", to="evidence_app.pair"
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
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
                ("semantic_note", models.TextField(null=True)),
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
                            "semantic_note",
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
            name="Window",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("rule_id", models.BigIntegerField(db_index=True)),
                ("terms", models.TextField()),
                ("target", models.FloatField()),
                ("confidence", models.FloatField()),
                ("attempt", models.IntegerField()),
                ("opened_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("first_request", models.UUIDField()),
                ("last_request", models.UUIDField()),
                ("size", models.IntegerField()),
                ("thresholds", models.JSONField()),
                ("arrays", models.BinaryField()),
                ("whitening", models.BinaryField(null=True)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="cache_app.project"
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.AddField(
            model_name="pair",
            name="audit_of",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="audits",
                to="evidence_app.window",
            ),
        ),
        migrations.CreateModel(
            name="Licence",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("scorer", models.TextField()),
                ("threshold", models.FloatField()),
                ("effective_threshold", models.FloatField()),
                ("lower_bound", models.FloatField()),
                ("sample_count", models.IntegerField()),
                ("wrong_count", models.IntegerField()),
                ("issued_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("audited_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("lapses_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "ending",
                    models.TextField(
                        blank=True,
                        choices=[
                            ("replaced", "Further labels allowed another threshold."),
                            ("withdrawn", "Labels that it rested on were changed or undone."),
                            ("terms_changed", "The rule's match, scope or target, the embedder or the guards changed."),
                            ("drift", "Audits found more wrong hits than the target allows."),
                            ("lapsed", "It served for 30 days without audits."),
                        ],
                    ),
                ),
                (
                    "window",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="licences", to="evidence_app.window"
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
                ("semantic_note", models.TextField()),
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
        migrations.AddIndex(
            model_name="pair",
            index=models.Index(fields=["rule_id", "project", "id"], name="pair_by_rule"),
        ),
        migrations.AddIndex(
            model_name="pair",
            index=models.Index(
                condition=models.Q(("drawn_at__isnull", False)), fields=["rule_id", "project"], name="pair_drawn"
            ),
        ),
        migrations.AddIndex(
            model_name="pair",
            index=models.Index(condition=models.Q(("is_erased", False)), fields=["created_at"], name="pair_with_text"),
        ),
    ]
