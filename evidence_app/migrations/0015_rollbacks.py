"""A repricing says whether it is a roll-back, so that the next one goes further."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("evidence_app", "0014_attempts_and_jobs")]

    operations = [migrations.AddField("repricing", "is_rollback", models.BooleanField(db_default=False))]
