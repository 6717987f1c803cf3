"""The ledger's tables are not Django's. This model has none, and only carries the console's permissions."""

from typing import Any

from django.db import models


class _NoRows(models.Manager):
    def get_queryset(self) -> Any:
        """For `dumpdata`, which reads unmanaged models too."""
        return super().get_queryset().none()


class Console(models.Model):
    id = models.IntegerField(primary_key=True)
    objects = _NoRows()

    class Meta:
        managed = False
        base_manager_name = "objects"
        default_permissions = ()
        permissions = (
            ("audit", "Can read, verify and export"),
            ("operate", "Can also start executions and act on them"),
            ("administer", "Can also change settings and purge"),
        )
