from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tokentriage", "0002_audit"),
    ]

    operations = [
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("payload", models.BinaryField()),
                ("raised_at", models.DateTimeField(auto_now_add=True)),
                ("sent_at", models.DateTimeField(null=True)),
            ],
        ),
    ]
