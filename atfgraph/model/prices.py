"""Work out what a model call cost, from your own prices or those bundled with genai-prices."""

import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from atfgraph.model.reply import TokenUsage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice


@dataclass(frozen=True, slots=True)
class Price:
    """US dollars for a million tokens. Cached input costs the same as other input unless it has its own price."""

    input: float
    output: float
    cached_input: float | None = None

    def __post_init__(self) -> None:
        if not all(0 <= rate < math.inf for rate in (self.input, self.output, self.cached_input or 0)):
            raise ValueError(f"{self} has a rate that is negative or not finite. Give dollars for a million tokens.")

    def of(self, input_tokens: int, output_tokens: int, cached_tokens: int) -> float:
        cached = 0 if self.cached_input is None else min(cached_tokens, input_tokens)
        cached_cost = cached * (self.cached_input or 0)
        return ((input_tokens - cached) * self.input + cached_cost + output_tokens * self.output) / 1e6


_own_prices: dict[str, Price] = {}


def set_price(model: str, price: Price | None) -> None:
    """Price a model by its exact name, in this process, ahead of any other source. None takes that back."""
    if price is None:
        _own_prices.pop(model, None)
    else:
        _own_prices[model] = price


def is_priced(model: str, *, url: str | None = None) -> bool:
    """Say whether a model has a price. Hosts charge differently for one model, so give the provider's `url` too."""
    return model in _own_prices or _listing(model, url) is not None


def cost_of(model: str, usage: TokenUsage, *, url: str | None = None) -> float | None:
    """Return a call's cost in US dollars, or None if its price or its token counts are unknown.

    Your own price comes first, then a cost that the provider reported in `usage`, then the list price.
    """
    if usage.input_tokens is None or usage.output_tokens is None:
        return usage.cost
    tokens = usage.input_tokens, usage.output_tokens, usage.cached_input_tokens or 0
    if price := _own_prices.get(model) or _own_prices.get(usage.model):
        return price.of(*tokens)
    if usage.cost is not None:
        return usage.cost
    # The name in the reply is the more exact: the one asked for may be an alias or a deployment.
    minute = int(time.time() // 60)
    tariff = _tariff(usage.model, url, minute) or _tariff(model, url, minute)
    return None if tariff is None else tariff.of(*tokens)


class _Tariff:
    """List prices as floats. The library's `calc_price` checks all of its units each time, doubling a call's CPU."""

    def __init__(self, rates: "ModelPrice") -> None:
        listed = [vars(rates).get(name) for name in ("input_mtok", "output_mtok", "cache_read_mtok", "requests_kcount")]
        starts = {-1, *(tier.start for rate in listed for tier in getattr(rate, "tiers", ()))}
        self._tiers = []
        for start in sorted(starts, reverse=True):
            input, output, cached, requests = (_rate_above(start, rate) for rate in listed)
            self._tiers.append((start, Price(input or 0, output or 0, cached), (requests or 0) / 1000))

    def of(self, input_tokens: int, output_tokens: int, cached_tokens: int) -> float:
        price, fee = next((price, fee) for start, price, fee in self._tiers if input_tokens > start)
        return price.of(input_tokens, output_tokens, cached_tokens) + fee


def _rate_above(input_tokens: int, rate: Any) -> float | None:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= input_tokens]
    return None if rate is None else float(reached[-1] if reached else getattr(rate, "base", rate))


@lru_cache(maxsize=1024)
def _tariff(model: str, url: str | None, minute: int) -> _Tariff | None:
    """Some prices change with the date or the time of day."""
    listing = _listing(model, url)
    return None if listing is None else _Tariff(listing.get_prices(datetime.fromtimestamp(minute * 60, UTC)))


@lru_cache(maxsize=1024)  # A search runs through thousands of patterns, and misses are common.
def _listing(model: str, url: str | None) -> "ModelInfo | None":
    if not model:
        return None
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    try:
        host = snapshot.find_provider(None, None, url)
    except LookupError:
        host = None
        if model.count(":") == 1:
            return None  # A tag, as in "deepseek-r1:7b", marks a local copy, which its maker's price does not cover.
    try:
        # "litellm" makes the library read a gateway's "maker/model" names as well as plain ones.
        _, listing = snapshot.find_provider_model(model, host, None if host else "litellm", None)
    except LookupError:
        return None
    # The library lists some models with no rates, and would call them free.
    return None if listing.get_prices(datetime.now(UTC)).input_mtok is None else listing
