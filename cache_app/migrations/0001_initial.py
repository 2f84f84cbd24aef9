import uuid

import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
import pgvector.django.halfvec
from django.db import migrations, models

import cache_app.models.rules


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("cache_app", "0000_pgvector"),
    ]

    operations = [
        migrations.CreateModel(
            name="Installation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("identity", models.UUIDField(default=uuid.uuid4)),
                ("secret_check", models.CharField(max_length=64)),
                ("config_version", models.BigIntegerField(default=0)),
                ("first_key_issued", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="Project",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "slug",
                    models.SlugField(
                        help_text="The project's name in the API. It cannot change.", max_length=64, unique=True
                    ),
                ),
                ("name", models.CharField(blank=True, max_length=200)),
                (
                    "allow_provider_state",
                    models.BooleanField(
                        default=False,
                        help_text="Let requests name files, conversations and vector stores held by the provider. The provider's account is shared, so this project could then read any project's.",
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
            options={
                "ordering": ["slug"],
            },
        ),
        migrations.CreateModel(
            name="Purge",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("project_id", models.BigIntegerField(null=True)),
                ("key_id", models.BigIntegerField(null=True)),
                ("tag", models.TextField(null=True)),
                ("model", models.TextField(null=True)),
                ("namespace", models.TextField(null=True)),
                ("end_user", models.TextField(null=True)),
                ("fingerprint", models.BinaryField(null=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
        ),
        migrations.CreateModel(
            name="Upstream",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.SlugField(help_text="Clients reach it at /u/NAME/v1/….", max_length=64, unique=True)),
                (
                    "format",
                    models.CharField(
                        choices=[("openai", "OpenAI"), ("anthropic", "Anthropic")],
                        default="openai",
                        help_text="Decides how the base URL is spelt and which header carries the credential.",
                        max_length=16,
                    ),
                ),
                (
                    "base_url",
                    models.CharField(
                        blank=True,
                        help_text="As the SDK spells it: with /v1 for the OpenAI format, without for Anthropic's. Left blank, 'openai' and 'anthropic' take theirs from the environment.",
                        max_length=500,
                        verbose_name="base URL",
                    ),
                ),
                (
                    "provider",
                    models.CharField(
                        blank=True,
                        help_text="Whose list prices apply, such as groq or azure. Left blank, it follows from the address or name.",
                        max_length=64,
                    ),
                ),
                (
                    "ask_stream_usage",
                    models.BooleanField(
                        default=True,
                        help_text="Ask for usage on chat streams. Turn it off for a server that rejects stream_options.",
                    ),
                ),
                ("encrypted_api_key", models.TextField(blank=True, editable=False)),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="IssuedId",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "name", "project_id", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.TextField(db_collation="C")),
                ("issued_at", models.DateTimeField(db_index=True)),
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
        ),
        migrations.CreateModel(
            name="ProxyKey",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=200)),
                ("prefix", models.CharField(editable=False, help_text="The secret's first characters.", max_length=16)),
                ("digest", models.CharField(editable=False, max_length=64, unique=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("revoked_at", models.DateTimeField(blank=True, editable=False, null=True)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="keys", to="cache_app.project"
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Rule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(blank=True, max_length=200)),
                (
                    "priority",
                    models.IntegerField(
                        default=100, help_text="The lowest that matches wins; on a tie, the older rule."
                    ),
                ),
                (
                    "model",
                    models.CharField(
                        blank=True, help_text="A pattern for the request's model, like gpt-4o*.", max_length=200
                    ),
                ),
                ("tag", models.CharField(blank=True, help_text="One of the request's X-TT-Tags.", max_length=100)),
                (
                    "exact",
                    models.CharField(
                        choices=[("off", "off"), ("shadow", "shadow"), ("serve", "serve")],
                        default="serve",
                        max_length=16,
                    ),
                ),
                (
                    "scope",
                    models.CharField(
                        choices=[("key", "key"), ("project", "project")],
                        default="key",
                        help_text="Whether each key has its own entries, or a project's keys share theirs.",
                        max_length=16,
                    ),
                ),
                (
                    "ttl_seconds",
                    models.PositiveIntegerField(
                        default=3600,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(31622400),
                        ],
                        verbose_name="TTL seconds",
                    ),
                ),
                (
                    "semantic",
                    models.CharField(
                        choices=[("off", "off"), ("shadow", "shadow"), ("licensed", "licensed"), ("serve", "serve")],
                        default="shadow",
                        max_length=16,
                    ),
                ),
                (
                    "share_across_users",
                    models.BooleanField(default=False, help_text="Semantic matches may cross end-user ids."),
                ),
                (
                    "threshold",
                    models.FloatField(
                        default=0.95,
                        help_text="The least cosine of a semantic match, until a licence sets the effective one.",
                        validators=[
                            django.core.validators.MinValueValidator(0.5),
                            django.core.validators.MaxValueValidator(1.0),
                        ],
                    ),
                ),
                (
                    "calibration",
                    models.JSONField(
                        blank=True,
                        help_text='The share of semantic hits that must be right, like {"target": 0.95, "confidence": 0.95}.',
                        null=True,
                        validators=[cache_app.models.rules.validate_calibration],
                    ),
                ),
                ("generation", models.IntegerField(default=0, editable=False)),
                (
                    "key",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="rules",
                        to="cache_app.proxykey",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="rules",
                        to="cache_app.project",
                    ),
                ),
            ],
            options={
                "ordering": ["priority", "id"],
            },
        ),
        migrations.CreateModel(
            name="IndexedQuestion",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("fingerprint", models.BinaryField()),
                ("model", models.TextField()),
                ("served_model", models.TextField()),
                ("namespace", models.TextField()),
                ("tags", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), size=None)),
                ("end_users", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), size=None)),
                ("created_at", models.DateTimeField()),
                ("own_partition", models.UUIDField(null=True)),
                ("shared_partition", models.UUIDField(null=True)),
                ("expires_at", models.DateTimeField(db_index=True)),
                ("vector", pgvector.django.halfvec.HalfVectorField()),
                ("question", models.TextField()),
                ("answer", models.TextField()),
                ("header", models.BinaryField()),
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
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("own_partition__isnull", False)),
                        fields=["own_partition"],
                        name="by_own_partition",
                    ),
                    models.Index(
                        condition=models.Q(("shared_partition__isnull", False)),
                        fields=["shared_partition"],
                        name="by_shared_partition",
                    ),
                ],
                "constraints": [models.UniqueConstraint(fields=("fingerprint",), name="one_question_a_fingerprint")],
            },
        ),
        migrations.CreateModel(
            name="StoredEntry",
            fields=[
                ("fingerprint", models.BinaryField()),
                ("model", models.TextField()),
                ("served_model", models.TextField()),
                ("namespace", models.TextField()),
                ("tags", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), size=None)),
                ("end_users", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), size=None)),
                ("created_at", models.DateTimeField()),
                (
                    "id",
                    models.UUIDField(
                        help_text="Also the id of the request whose reply this is.", primary_key=True, serialize=False
                    ),
                ),
                ("endpoint", models.TextField()),
                ("expires_at", models.DateTimeField(db_index=True)),
                ("size_bytes", models.IntegerField()),
                ("packed", models.BinaryField()),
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
                "verbose_name": "cache entry",
                "verbose_name_plural": "cache entries",
                "ordering": ["-id"],
                "constraints": [models.UniqueConstraint(fields=("fingerprint",), name="one_entry_a_fingerprint")],
            },
        ),
    ]
