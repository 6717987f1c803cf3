from django.apps import AppConfig

from rerun_ledger.adapters.django.receivers import start_app


class RerunLedgerConfig(AppConfig):
    name = "rerun_ledger.django"
    label = "rerun_ledger"
    verbose_name = "Rerun Ledger"

    def ready(self) -> None:
        start_app(self)
