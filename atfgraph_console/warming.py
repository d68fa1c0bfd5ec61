"""Compile the templates and the routes as the server starts, so that the first visitor does not wait for that."""

from django.template.loader import get_template
from django.urls import reverse

from atfgraph_console import BASE_DIR

_DJANGOS_OWN = ("base", "change_list_results", "change_list_object_tools", "nav_sidebar", "app_list", "filter")


def warm_pages() -> None:
    folder = BASE_DIR / "templates"
    for file in folder.rglob("*.html"):
        get_template(file.relative_to(folder).as_posix())
    for name in _DJANGOS_OWN:
        get_template(f"admin/{name}.html")
    for name in ("runs:list", "admin:index"):
        reverse(name)
