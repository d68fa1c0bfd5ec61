"""Connect the app's signals."""

from django.apps import AppConfig


class PoliciesConfig(AppConfig):
    name = "policies"

    def ready(self) -> None:
        import policies.accounts  # noqa: F401
