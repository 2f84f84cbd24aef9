"""Each row's attempts and its time to the first byte, and the batches and background responses still to be metered."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("cache_app", "0009_clouds_fallbacks_and_holdings"),
        ("evidence_app", "0013_passages_disputes_and_withheld_hits"),
    ]

    operations = [
        migrations.CreateModel(
            name="Job",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("packed", models.BinaryField(null=True)),
                ("poll_at", models.DateTimeField()),
            ],
        ),
        migrations.AddField(
            model_name="row",
            name="failed_attempts",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="row",
            name="first_byte_ms",
            field=models.IntegerField(null=True),
        ),
        migrations.AddIndex(
            model_name="row",
            index=models.Index(condition=models.Q(("error", "not_proxied")), fields=["id"], name="row_not_proxied"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(condition=models.Q(("packed__isnull", False)), fields=["poll_at"], name="job_due"),
        ),
    ]
