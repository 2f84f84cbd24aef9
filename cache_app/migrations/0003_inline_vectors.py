"""A scan reads every vector of its partition, so vectors stay in the row and long texts move out of it."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("cache_app", "0002_config_version")]

    operations = [
        migrations.RunSQL("ALTER TABLE cache_app_indexedquestion ALTER vector SET STORAGE MAIN", migrations.RunSQL.noop)
    ]
