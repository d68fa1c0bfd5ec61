"""Make the Console's admin site Django's default one."""

from django.apps import apps
from django.contrib.admin.apps import AdminConfig


class ConsoleAdminConfig(AdminConfig):
    default_site = "policies.admin_site.ConsoleAdminSite"

    def ready(self) -> None:
        from policies.admin_site import SECTIONS  # Which needs the models.

        for label, name in SECTIONS.items():
            apps.get_app_config(label).verbose_name = name
        super().ready()
