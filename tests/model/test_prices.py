"""What calls cost."""

from datetime import UTC, datetime

import pytest
from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot

from atfgraph.model import HTTPChatModel, Price, TokenUsage, cost_of, is_priced, set_price
from atfgraph.model.prices import _Tariff
from tests.model.provider import QUESTION, USAGE, says

USED = TokenUsage(input_tokens=1000, output_tokens=100)
CACHED = TokenUsage(input_tokens=1000, output_tokens=100, cached_input_tokens=400)


@pytest.mark.parametrize("name", ["gpt-4o", "gpt-4o-2024-08-06", "openai/gpt-4o"])
def test_a_listed_model_costs_its_list_price(name):
    assert is_priced(name)
    assert cost_of(name, USED) == pytest.approx(0.0035)
    assert cost_of(name, CACHED) == pytest.approx(0.003)


@pytest.mark.parametrize("name", ["homemade", "", "deepseek-r1:7b", "gemma-3"])
def test_an_unlisted_local_or_rateless_model_has_no_cost_rather_than_zero(name):
    assert not is_priced(name)
    assert cost_of(name, USED) is None


@pytest.mark.parametrize("tokens", [(1000, 100, 0), (1000, 100, 400), (200_000, 1, 0), (900_000, 5000, 300_000)])
def test_every_list_cost_is_what_the_price_library_works_out(tokens):
    used = Usage(input_tokens=tokens[0], output_tokens=tokens[1], cache_read_tokens=tokens[2])

    for provider in get_snapshot().providers:
        for listing in provider.models:
            if (rates := listing.get_prices(datetime.now(UTC))).input_mtok is not None:
                theirs = float(rates.calc_price(used)["total_price"])
                assert _Tariff(rates).of(*tokens) == pytest.approx(theirs), listing.id


def test_unknown_token_counts_give_an_unknown_cost():
    assert cost_of("gpt-4o", TokenUsage(input_tokens=1000)) is None


def test_a_host_has_its_own_prices():
    assert HTTPChatModel("https://api.groq.com/openai/v1", "llama-3.3-70b-versatile").is_priced()
    assert not HTTPChatModel("http://127.0.0.1:11434", "llama-3.3-70b-versatile").is_priced()


def test_a_price_can_be_added_overridden_and_taken_back():
    set_price("homemade", Price(input=0, output=0))
    set_price("gpt-4o", Price(input=1, output=2, cached_input=0.5))

    assert (is_priced("homemade"), cost_of("homemade", USED)) == (True, 0)
    assert cost_of("gpt-4o", CACHED) == pytest.approx(0.001)
    set_price("gpt-4o", None)
    assert cost_of("gpt-4o", CACHED) == pytest.approx(0.003)


@pytest.mark.parametrize("rate", [-1, float("nan"), float("inf")])
def test_an_impossible_price_is_refused(rate):
    with pytest.raises(ValueError, match="negative or not finite"):
        Price(input=1, output=rate)


async def test_a_reply_is_priced_by_the_model_that_answered(provider, model):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
    provider.will(says("Hi.", model="gpt-4o-2024-08-06", usage=usage))

    used = (await model.complete(QUESTION, model="my-deployment")).usage

    assert (used.model, used.cached_input_tokens, used.cost) == ("gpt-4o-2024-08-06", 400, pytest.approx(0.003))


async def test_the_providers_own_figure_beats_the_list_but_not_yours(provider, model):
    provider.will(says("Hi.", model="gpt-4o", usage=USAGE | {"cost": 0.25}))

    assert (await model.complete(QUESTION)).usage.cost == 0.25
    set_price("m", Price(input=1e6, output=1e6))
    assert (await model.complete(QUESTION)).usage.cost == 10
