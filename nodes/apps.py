"""Have the nodes take part in the review of policies."""

from django.apps import AppConfig


class NodesConfig(AppConfig):
    name = "nodes"

    def ready(self) -> None:
        import nodes.policy_review  # noqa: F401
