"""Workers hold licences in memory."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("evidence_app", "0003_immutable_statements"), ("cache_app", "0002_config_version")]

    operations = [
        migrations.RunSQL(
            "CREATE TRIGGER config_changed AFTER INSERT OR DELETE OR UPDATE OF ended_at, lapses_at "
            "ON evidence_app_licence FOR EACH ROW EXECUTE FUNCTION raise_config_version()",
            "DROP TRIGGER config_changed ON evidence_app_licence",
        )
    ]
