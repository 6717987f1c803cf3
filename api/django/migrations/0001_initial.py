"""It changes no table. The ledger makes its own at the end of each `migrate`."""

from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            name="Console",
            fields=[("id", models.IntegerField(primary_key=True, serialize=False))],
            options={
                "managed": False,
                "base_manager_name": "objects",
                "default_permissions": (),
                "permissions": (
                    ("audit", "Can read, verify and export"),
                    ("operate", "Can also start executions and act on them"),
                    ("administer", "Can also change settings and purge"),
                ),
            },
        ),
    )
