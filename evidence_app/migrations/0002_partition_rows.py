"""Django cannot declare a partitioned table, so the empty one that it made is replaced by a partitioned copy."""

from typing import Any

from django.db import migrations


def partition(apps: Any, schema_editor: Any) -> None:
    row = apps.get_model("evidence_app", "Row")
    for statement in (
        "ALTER TABLE evidence_app_row RENAME TO unpartitioned",
        "CREATE TABLE evidence_app_row (LIKE unpartitioned INCLUDING DEFAULTS) PARTITION BY RANGE (id)",
        "DROP TABLE unpartitioned",
        "ALTER TABLE evidence_app_row ADD PRIMARY KEY (id)",
        # Room for an updated sum beside the old one spares the indexes.
        "ALTER TABLE evidence_app_rollup SET (fillfactor = 85)",
    ):
        schema_editor.execute(statement)
    for index in row._meta.indexes:
        schema_editor.add_index(row, index)


class Migration(migrations.Migration):
    dependencies = [("evidence_app", "0001_initial")]

    operations = [migrations.RunPython(partition)]
