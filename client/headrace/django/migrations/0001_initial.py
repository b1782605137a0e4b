from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = (
        migrations.CreateModel(
            name="Unsent",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("app", models.TextField()),
                ("flow", models.TextField()),
                ("schedule", models.CharField(max_length=512)),
                ("count", models.IntegerField()),
                ("committed", models.DateTimeField()),
                ("writer", models.CharField(max_length=16)),
                ("sweeper", models.CharField(max_length=16)),
                ("leased", models.DateTimeField(null=True)),
                ("size", models.BigIntegerField()),
                ("key_id", models.CharField(max_length=8)),
                ("sealed", models.BinaryField()),
                ("parts", models.TextField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AddIndex("Unsent", models.Index(fields=["schedule"], name="headrace_unsent_schedule")),
    )
