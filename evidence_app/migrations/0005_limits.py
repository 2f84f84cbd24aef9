from django.db import migrations, models

import pricing_app.models


class Migration(migrations.Migration):
    dependencies = [
        ("evidence_app", "0004_licence_version"),
    ]

    operations = [
        migrations.CreateModel(
            name="Gap",
            fields=[
                ("source", models.TextField(primary_key=True, serialize=False)),
                ("start", models.DateTimeField()),
                ("end", models.DateTimeField()),
                ("rows", models.IntegerField()),
                ("cause", models.TextField()),
            ],
        ),
        migrations.AddField(
            model_name="rollup",
            name="held_usd",
            field=pricing_app.models.DollarField(db_default=0),
        ),
        migrations.AddField(
            model_name="row",
            name="held_usd",
            field=pricing_app.models.DollarField(null=True),
        ),
    ]
