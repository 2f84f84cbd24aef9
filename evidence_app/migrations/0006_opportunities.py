import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("cache_app", "0005_opportunities"),
        ("evidence_app", "0005_limits"),
    ]

    operations = [
        migrations.CreateModel(
            name="Analysis",
            fields=[
                (
                    "project",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="cache_app.project",
                    ),
                ),
                ("state", models.TextField()),
                ("made_at", models.DateTimeField()),
                ("next_at", models.DateTimeField()),
                ("findings", models.BinaryField()),
            ],
        ),
        migrations.AddField(
            model_name="window",
            name="kind",
            field=models.TextField(default="semantic"),
        ),
        migrations.AlterField(
            model_name="row",
            name="kind",
            field=models.TextField(
                choices=[("exact", "exact"), ("semantic", "semantic"), ("normalized", "normalized")], null=True
            ),
        ),
        migrations.AlterField(
            model_name="row",
            name="status",
            field=models.TextField(
                choices=[
                    ("hit", "hit"),
                    ("would_hit", "would_hit"),
                    ("miss", "miss"),
                    ("bypass", "bypass"),
                    ("partial_hit", "partial_hit"),
                    ("judging", "judging"),
                ]
            ),
        ),
        migrations.CreateModel(
            name="Sample",
            fields=[
                ("fingerprint", models.BinaryField()),
                ("model", models.TextField()),
                ("served_model", models.TextField()),
                ("namespace", models.TextField()),
                ("tags", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), size=None)),
                ("end_users", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), size=None)),
                ("created_at", models.DateTimeField()),
                ("id", models.UUIDField(help_text="The id of the request.", primary_key=True, serialize=False)),
                ("draw", models.FloatField()),
                ("rate", models.FloatField()),
                ("size_bytes", models.IntegerField()),
                ("event", models.BinaryField()),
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
                "indexes": [
                    models.Index(fields=["project", "draw", "id"], name="sample_by_draw"),
                    models.Index(fields=["project", "id"], name="sample_by_time"),
                ],
            },
        ),
    ]
