"""A snapshot names its file, and who imported it."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("pricing_app", "0003_snapshot_rules")]

    operations = [
        migrations.AddField("snapshot", name, models.CharField(blank=True, db_default="", max_length=255))
        for name in ("file_name", "imported_by")
    ]
