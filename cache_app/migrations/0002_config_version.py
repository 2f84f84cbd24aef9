"""Raises the configuration version on any change, however it is made, to a table that workers hold in memory."""

from django.db import migrations

TABLES = ("project", "proxykey", "upstream", "rule")


class Migration(migrations.Migration):
    dependencies = [("cache_app", "0001_initial")]

    operations = [
        migrations.RunSQL(
            """
            CREATE OR REPLACE FUNCTION raise_config_version() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN
                UPDATE cache_app_installation SET config_version = config_version + 1;
                RETURN NULL;
            END $$
            """,
            "DROP FUNCTION raise_config_version CASCADE",
        ),
        *(
            migrations.RunSQL(
                f"CREATE TRIGGER config_changed BEFORE INSERT OR UPDATE OR DELETE ON cache_app_{table} "
                "FOR EACH STATEMENT EXECUTE FUNCTION raise_config_version()",
                migrations.RunSQL.noop,
            )
            for table in TABLES
        ),
    ]
