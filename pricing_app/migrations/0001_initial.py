import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Snapshot",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100, unique=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("model_count", models.PositiveIntegerField(verbose_name="models")),
                (
                    "source_digest",
                    models.CharField(blank=True, help_text="The SHA-256 of the imported file.", max_length=64),
                ),
                (
                    "list_name",
                    models.CharField(
                        blank=True, help_text="For own rates, the list that they lie over.", max_length=100
                    ),
                ),
                ("cards", models.BinaryField()),
            ],
            options={
                "verbose_name": "price snapshot",
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Activation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("activated_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "snapshot",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="activations",
                        to="pricing_app.snapshot",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
    ]
