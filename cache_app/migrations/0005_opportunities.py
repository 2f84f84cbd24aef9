import django.contrib.postgres.fields
import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("cache_app", "0004_limits"),
    ]

    operations = [
        migrations.AddField(
            model_name="rule",
            name="ignore_fields",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.CharField(max_length=200),
                blank=True,
                default=list,
                help_text="Fields to leave out of the key, like temperature or messages.*.name.",
                size=None,
            ),
        ),
        migrations.AddField(
            model_name="rule",
            name="ignore_tool_order",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="rule",
            name="mask_patterns",
            field=models.JSONField(
                blank=True,
                default=list,
                help_text='RE2 patterns to leave out of the key, like ["Signed in as (.+)"]. With a group, only the group is.',
            ),
        ),
        migrations.AddField(
            model_name="rule",
            name="normalized",
            field=models.CharField(
                choices=[("off", "off"), ("shadow", "shadow"), ("licensed", "licensed"), ("serve", "serve")],
                default="shadow",
                help_text="For requests that match only once the three settings below are applied.",
                max_length=16,
            ),
        ),
        migrations.AddField(
            model_name="rule",
            name="prompt_cache_marks",
            field=models.BooleanField(
                default=False, help_text="Mark recurring prefixes for Anthropic's cache, if the client marked none."
            ),
        ),
        migrations.AddField(
            model_name="rule",
            name="split_embeddings",
            field=models.BooleanField(
                default=False, help_text="Cache each input of a batch, and send only the missing ones."
            ),
        ),
        migrations.AddField(
            model_name="rule",
            name="trial_scope",
            field=models.CharField(
                blank=True, choices=[("key", "key"), ("project", "project")], default="", max_length=16
            ),
        ),
        migrations.AddField(
            model_name="rule",
            name="trial_ttl_seconds",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="Misses that this TTL would have hit are recorded as would-hits.",
                null=True,
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(31622400),
                ],
                verbose_name="trial TTL seconds",
            ),
        ),
    ]
