"""The database itself refuses to change a closed statement."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("evidence_app", "0002_partition_rows"), ("pricing_app", "0002_immutable_snapshots")]

    operations = [
        migrations.RunSQL(
            "CREATE TRIGGER immutable BEFORE UPDATE OR DELETE ON evidence_app_statement "
            "FOR EACH ROW EXECUTE FUNCTION refuse_change()",
            "DROP TRIGGER immutable ON evidence_app_statement",
        )
    ]
