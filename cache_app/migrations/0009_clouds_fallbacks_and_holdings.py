"""Upstreams for the clouds, their fallbacks, a key's upstreams, and where each issued id is held."""

import django.contrib.postgres.fields
import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("cache_app", "0008_retrieved_context"),
    ]

    operations = [
        migrations.AddField(
            model_name="issuedid",
            name="holding",
            field=models.BinaryField(null=True),
        ),
        migrations.AddField(
            model_name="issuedid",
            name="is_lasting",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="proxykey",
            name="allowed_upstreams",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.CharField(max_length=64),
                blank=True,
                db_default=[],
                default=list,
                help_text="Upstreams' names. With none, any upstream. A fallback that is not listed is not tried.",
                size=None,
            ),
        ),
        migrations.AddField(
            model_name="upstream",
            name="fallbacks",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.CharField(max_length=64),
                blank=True,
                db_default=[],
                default=list,
                help_text="Upstreams of the same format, tried in order when this one fails.",
                size=None,
            ),
        ),
        migrations.AddField(
            model_name="upstream",
            name="models",
            field=models.JSONField(
                blank=True,
                db_default={},
                default=dict,
                help_text='What each deployment, alias or ARN really is, for its price: {"support-prod": "gpt-4o"}.',
            ),
        ),
        migrations.AddField(
            model_name="upstream",
            name="region",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="For Bedrock or Vertex, if the address does not name it.",
                max_length=32,
                validators=[
                    django.core.validators.RegexValidator(
                        "^[a-z0-9-]+\\Z", "Write a region as its cloud does, such as us-east-1."
                    )
                ],
            ),
        ),
        migrations.AddField(
            model_name="upstream",
            name="use_machine_identity",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="For Bedrock or Vertex: sign as this machine, in place of an API key.",
            ),
        ),
        migrations.AlterField(
            model_name="project",
            name="allow_provider_state",
            field=models.BooleanField(
                default=False,
                help_text="Let requests name files, vector stores and other state that was made outside the proxy. The provider's account is shared, so this project could then read any of that.",
            ),
        ),
        migrations.AlterField(
            model_name="upstream",
            name="base_url",
            field=models.CharField(
                blank=True,
                help_text="With /v1 for the OpenAI format. For the others, the provider's host alone. Left blank, 'openai' and 'anthropic' take theirs from the environment.",
                max_length=500,
                verbose_name="base URL",
            ),
        ),
        migrations.AlterField(
            model_name="upstream",
            name="format",
            field=models.CharField(
                choices=[
                    ("openai", "OpenAI"),
                    ("anthropic", "Anthropic"),
                    ("azure", "Azure OpenAI"),
                    ("gemini", "Gemini"),
                    ("vertex", "Vertex AI"),
                    ("bedrock", "Amazon Bedrock"),
                ],
                default="openai",
                help_text="Decides which paths are served, and how a call is signed.",
                max_length=16,
            ),
        ),
        migrations.AlterField(
            model_name="upstream",
            name="name",
            field=models.SlugField(
                help_text="Clients put /u/NAME before the provider's path.", max_length=64, unique=True
            ),
        ),
        migrations.AlterField(
            model_name="upstream",
            name="provider",
            field=models.CharField(
                blank=True,
                help_text="Whose list prices apply, such as groq. Left blank, it follows from the address, format or name.",
                max_length=64,
            ),
        ),
    ]
