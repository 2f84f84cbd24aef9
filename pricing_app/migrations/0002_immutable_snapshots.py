"""The database itself refuses to change a snapshot."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("pricing_app", "0001_initial")]

    operations = [
        migrations.RunSQL(
            """
            CREATE OR REPLACE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN
                RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ' is immutable';
            END $$;
            CREATE TRIGGER immutable BEFORE UPDATE OR DELETE ON pricing_app_snapshot
            FOR EACH ROW EXECUTE FUNCTION refuse_change()
            """,
            "DROP FUNCTION refuse_change CASCADE",
        )
    ]
