"""Send each model call to one of the providers that were registered."""

import logging
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from atfgraph.errors import ModelError, ModelNotConfigured, RateLimitExceeded
from atfgraph.model.meter import Meter
from atfgraph.model.protocol import ChatModel
from atfgraph.model.reply import Delta, Message, Reply

if TYPE_CHECKING:
    from atfgraph.controls import RateLimiter

logger = logging.getLogger("atfgraph.model")


@dataclass(frozen=True, slots=True)
class Route:
    name: str
    provider: ChatModel
    default_model: str
    models: tuple[str, ...]
    prefixes: tuple[str, ...]
    capabilities: frozenset[str]
    limit_key: str
    fallbacks: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Resolution:
    route: Route
    model: str


class ModelRouter:
    """A `ChatModel` made of others. It reads no settings, and creates no providers.

    `calls` counts the calls that reached each route's provider, whether or not they succeeded.
    """

    def __init__(self, limiter: "RateLimiter | None" = None, admission_timeout: float | None = None) -> None:
        self.limiter = limiter
        self.admission_timeout = admission_timeout
        self.calls: Counter[str] = Counter()
        self._routes: dict[str, Route] = {}
        self._default: Route | None = None

    def register(
        self,
        name: str,
        provider: ChatModel,
        *,
        default_model: str | None = None,
        models: Iterable[str] = (),
        prefixes: Iterable[str] = (),
        capabilities: Iterable[str] = (),
        limit_key: str | None = None,
        fallbacks: Iterable[str] = (),
        default: bool = False,
    ) -> None:
        """Add a route. The first is the default, unless a later one asks to be.

        `fallbacks`, each "route" or "route:model", are tried in order when this route is down, throttled or out of
        credit. They may be registered later. Their own fallbacks are not followed.
        """
        if not name or ":" in name or name in self._routes:
            raise ValueError(f'"{name}" cannot name a route. Choose a name that is new and has no colon.')
        if not hasattr(provider, "complete"):
            raise TypeError(
                f'Route "{name}" needs a provider, such as HTTPChatModel(url, name), not a {type(provider).__name__}.'
            )
        route = self._routes[name] = Route(
            name=name,
            provider=provider,
            default_model=default_model or provider.model_name(),
            models=_names(models),
            prefixes=_names(prefixes),
            capabilities=frozenset(_names(capabilities)),
            limit_key=limit_key or f"model:{name}",
            fallbacks=_names(fallbacks),
        )
        if default or self._default is None:
            self._default = route

    def resolve(self, model: str | None = None, needs: Iterable[str] = ()) -> Resolution:
        """Choose by "route:model", then by exact name, then by the longest prefix, and else the default route."""
        needed = frozenset(_names(needs))
        matches = self._matches(model) if model else []
        if not matches and self._default:
            if model:
                _warn_of_substitute(model, self._default.default_model)
            # With no model to honour, another route may stand in for a default that lacks a capability.
            matches = [Resolution(route, route.default_model) for route in (self._default, *self._routes.values())]
        for match in matches:
            if needed <= match.route.capabilities:
                return match
        wanted = f'model "{model}"' if model else "a default model"
        if needed:
            wanted += f" with {', '.join(sorted(needed))}"
        raise self._unresolved(wanted)

    def model_name(self, model: str | None = None) -> str:
        return self.resolve(model).model

    def is_priced(self, model: str | None = None) -> bool:
        """A call may end up at any fallback, so each needs a price."""
        return all(choice.route.provider.is_priced(choice.model) for choice in self._choices(model, ()))

    async def complete(
        self,
        messages: Sequence[Message],
        *,
        model: str | None = None,
        needs: Iterable[str] = (),
        meter: Meter | None = None,
        **options: Any,
    ) -> Reply:
        choices = self._choices(model, needs)
        while True:
            choice = choices.pop(0)
            try:
                async with self._admitted(choice, meter):
                    return await choice.route.provider.complete(messages, model=choice.model, **options)
            except (ModelError, RateLimitExceeded) as error:
                if not _falls_back(choice, error, choices):
                    raise

    async def stream(
        self,
        messages: Sequence[Message],
        *,
        model: str | None = None,
        needs: Iterable[str] = (),
        meter: Meter | None = None,
        **options: Any,
    ) -> AsyncGenerator[Delta, None]:
        choices = self._choices(model, needs)
        while True:
            choice = choices.pop(0)
            last = None
            try:
                async with (
                    self._admitted(choice, meter),
                    aclosing(choice.route.provider.stream(messages, model=choice.model, **options)) as deltas,
                ):
                    async for delta in deltas:
                        choices.clear()  # Text that was handed over cannot be taken back.
                        if delta.reply is None:
                            yield delta
                        else:
                            last = delta
            except (ModelError, RateLimitExceeded) as error:
                if not _falls_back(choice, error, choices):
                    raise
            else:
                # Outside the permit, because a reader that has the reply may never ask for more.
                if last is not None:
                    yield last
                return

    def _matches(self, model: str) -> list[Resolution]:
        # A colon alone does not make a route: Ollama's model names have one too.
        if ":" in model and (explicit := self._explicit(model)):
            return [explicit]
        routes = self._routes.values()
        named = [route for route in routes if model == route.default_model or model in route.models]
        prefixed = [(len(prefix), route) for route in routes for prefix in route.prefixes if model.startswith(prefix)]
        named += [route for _, route in sorted(prefixed, key=lambda match: -match[0])]
        if not named and (by_route_name := self._explicit(model)):
            return [by_route_name]
        return [Resolution(route, model) for route in named]

    def _explicit(self, reference: str) -> Resolution | None:
        name, _, model = reference.partition(":")
        route = self._routes.get(name)
        return Resolution(route, model or route.default_model) if route else None

    def _choices(self, model: str | None, needs: Iterable[str]) -> list[Resolution]:
        needs = _names(needs)
        choices = [self.resolve(model, needs)]
        # Checked on every call, so that a misspelt fallback shows before the outage that needs it.
        for reference in choices[0].route.fallbacks:
            if (fallback := self._explicit(reference)) is None:
                raise self._unresolved(f'"{reference}", a fallback of route "{choices[0].route.name}"')
            if fallback not in choices and fallback.route.capabilities.issuperset(needs):
                choices.append(fallback)
        return choices

    def _unresolved(self, wanted: str) -> ModelNotConfigured:
        routes = ", ".join(self._routes) or "none"
        return ModelNotConfigured(f"No route serves {wanted}. Add one with router.register(). Routes: {routes}.")

    @asynccontextmanager
    async def _admitted(self, choice: Resolution, meter: Meter | None) -> AsyncIterator[None]:
        limiter, route = self.limiter, choice.route
        async with nullcontext() if limiter is None else limiter.limit(route.limit_key, timeout=self.admission_timeout):
            self.calls[route.name] += 1
            with meter.sending(choice.model) if meter else nullcontext():
                yield


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _falls_back(failed: Resolution, error: ModelError | RateLimitExceeded, remaining: list[Resolution]) -> bool:
    if not remaining:
        return False
    if isinstance(error, ModelError):
        # A provider that reports tokens is up: what is wrong is its answer, and the caller decides about that.
        has_answered = error.usage is not None and error.usage.input_tokens is not None
        if has_answered or not (error.retryable or error.status in (402, 429)):
            return False
    logger.warning('Route "%s" failed, so "%s" is next: %s', failed.route.name, remaining[0].route.name, error)
    return True


@lru_cache(maxsize=128)  # Once for each name is enough.
def _warn_of_substitute(model: str, substitute: str) -> None:
    logger.warning('No route lists model "%s", so "%s" answers instead. Ask for "route:%s".', model, substitute, model)
