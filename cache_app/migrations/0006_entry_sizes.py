from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("cache_app", "0005_opportunities"),
    ]

    operations = [
        migrations.AlterField(
            model_name="storedentry",
            name="expires_at",
            field=models.DateTimeField(),
        ),
        migrations.AddIndex(
            model_name="storedentry",
            index=models.Index(fields=["expires_at"], include=("size_bytes",), name="entry_by_expiry"),
        ),
    ]
