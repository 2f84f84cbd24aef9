import datetime

import django.contrib.postgres.fields
import django.core.validators
from django.db import migrations, models

import pricing_app.models


class Migration(migrations.Migration):
    dependencies = [
        ("cache_app", "0003_inline_vectors"),
    ]

    operations = [
        migrations.AddField(
            model_name="installation",
            name="rows_kept_from",
            field=models.DateTimeField(default=datetime.datetime(1970, 1, 1, 0, 0, tzinfo=datetime.UTC)),
        ),
        migrations.AddField(
            model_name="project",
            name="budget_period",
            field=models.CharField(
                blank=True, choices=[("day", "UTC day"), ("month", "UTC month")], default="month", max_length=8
            ),
        ),
        migrations.AddField(
            model_name="project",
            name="budget_usd",
            field=pricing_app.models.DollarField(
                blank=True,
                help_text="For calls to providers. Hits are still served when it is spent.",
                null=True,
                validators=[
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(9000000),
                ],
                verbose_name="budget, in dollars",
            ),
        ),
        migrations.AddField(
            model_name="project",
            name="requests_per_minute",
            field=models.PositiveIntegerField(blank=True, help_text="Hits count too.", null=True),
        ),
        migrations.AddField(
            model_name="project",
            name="tokens_per_minute",
            field=models.PositiveIntegerField(blank=True, help_text="In and out, of forwarded calls.", null=True),
        ),
        migrations.AddField(
            model_name="proxykey",
            name="allowed_models",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.CharField(max_length=200),
                blank=True,
                default=list,
                help_text="Patterns like gpt-4o*. With none, any model.",
                size=None,
            ),
        ),
        migrations.AddField(
            model_name="proxykey",
            name="budget_period",
            field=models.CharField(
                blank=True, choices=[("day", "UTC day"), ("month", "UTC month")], default="month", max_length=8
            ),
        ),
        migrations.AddField(
            model_name="proxykey",
            name="budget_usd",
            field=pricing_app.models.DollarField(
                blank=True,
                help_text="For calls to providers. Hits are still served when it is spent.",
                null=True,
                validators=[
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(9000000),
                ],
                verbose_name="budget, in dollars",
            ),
        ),
        migrations.AddField(
            model_name="proxykey",
            name="expires_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="proxykey",
            name="previous_digest",
            field=models.CharField(blank=True, editable=False, max_length=64),
        ),
        migrations.AddField(
            model_name="proxykey",
            name="previous_expires_at",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="proxykey",
            name="requests_per_minute",
            field=models.PositiveIntegerField(blank=True, help_text="Hits count too.", null=True),
        ),
        migrations.AddField(
            model_name="proxykey",
            name="tokens_per_minute",
            field=models.PositiveIntegerField(blank=True, help_text="In and out, of forwarded calls.", null=True),
        ),
    ]
