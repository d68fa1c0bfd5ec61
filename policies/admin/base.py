"""What the admin's pages have in common."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.utils.text import capfirst

from policies.sign_in import principal_in_admin

if TYPE_CHECKING:
    AnyAdmin = admin.ModelAdmin[Any]
    AnyPaginator = Paginator[Any]
else:
    AnyAdmin, AnyPaginator = admin.ModelAdmin, Paginator  # Which take no parameters as the program runs.

MOST_LISTED = 1000


def actor(request: HttpRequest) -> str:
    principal = principal_in_admin(request.user)
    assert principal is not None
    return principal.caller


class ModelAdmin(AnyAdmin):
    show_facets = admin.ShowFacets.NEVER

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        return super().changelist_view(request, {"title": capfirst(str(self.opts.verbose_name_plural))})


def filter_by(field: str, values: tuple[str, ...]) -> type[admin.SimpleListFilter]:
    """Django's own filter would read the whole table to learn the values."""

    class Known(admin.SimpleListFilter):
        title = parameter_name = field

        def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
            return [(value, value) for value in values]

        def queryset(self, request: HttpRequest, queryset: Any) -> Any:
            return queryset.filter(**{field: self.value()}) if self.value() else queryset

    return Known


def titled(kind: Any, title: str) -> Any:
    """A filter of Django's, under a title that reads well after "By"."""

    class Titled(kind):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            self.title = title

    return Titled


BY_TIME = ("at", titled(admin.DateFieldListFilter, "time"))


class _FirstPages(AnyPaginator):
    @cached_property
    def count(self) -> int:
        rows: Any = self.object_list
        return int(rows.order_by()[:MOST_LISTED].count())

    def is_cut(self) -> bool:
        return self.count == MOST_LISTED


class History(ModelAdmin):
    """A table that only the server writes, and that is too long to count or sort."""

    paginator = _FirstPages
    show_full_result_count = False
    sortable_by = ()
    list_per_page = 50

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission
