from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("evidence_app", "0007_erasures"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="analysis",
            name="next_at",
        ),
        migrations.AddIndex(
            model_name="pair",
            index=models.Index(
                condition=models.Q(("licence_id__isnull", False)),
                fields=["rule_id", "project", "created_at"],
                name="pair_licensed",
            ),
        ),
    ]
