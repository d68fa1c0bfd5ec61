"""Patterns mean what they mean to `re`, and no text makes them slow."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from atfgraph.guardrails import deny_patterns, json_schema
from atfgraph.guardrails.patterns import Pattern
from tests.guardrails.refusals import refusal

ATOMS = [*"ai1é .", r"\w", r"\W", r"\d", r"\s", r"\n", "[^a]", r"[\w.+-]", r"[^\W\d]", "[a-z]", r"\<", r"[\[&]"]
PATTERNS = st.recursive(
    st.sampled_from([*ATOMS, "^", "$", r"\A", r"\Z", r"\b", r"\B"]),
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("(?:{}|{})".format, inner, inner)
        | st.builds("(?:{}){}".format, inner, st.sampled_from(["*", "+", "?", "+?", "{2}", "{,2}"]))
        | st.builds("({}{})".format, st.sampled_from(["", "?i:", "?s:", "?m:", "?-i:"]), inner)
    ),
    max_leaves=6,
)
TEXTS = st.text("aAiI1é٣É_ .+<[&\n", min_size=1, max_size=6)


@settings(max_examples=500, deadline=None, derandomize=True)
@given(PATTERNS, st.sampled_from([0, re.I, re.A, re.M, re.S | re.I]), st.lists(TEXTS, min_size=5, max_size=5))
def test_a_pattern_finds_just_what_re_finds(source, flags, texts):
    compiled = re.compile(source, flags)
    pattern = Pattern(compiled)

    assert [pattern.is_in([text]) for text in texts] == [bool(compiled.search(text)) for text in texts]


@pytest.mark.parametrize(
    ("pattern", "text", "is_found"),
    [
        ("(?i)ignore", "İGNORE", True),
        (r"a\sb", "a\x1cb", True),
        ("(?x) a [ ] b  # spaced", "a b", True),
        ("secret", "\ud800secret", True),
        (r"(?<!\d)\d{4}(?!\d)", "a1234b", True),
        (r"(?<!\d)\d{4}(?!\d)", "12345", False),
        (r"(?i)(\w)\1", "aA", True),
        (r"\w{1,900}@", "a@", True),
    ],
)
def test_what_engines_differ_on_is_as_in_re(pattern, text, is_found):
    assert Pattern(re.compile(pattern)).is_in([text]) is is_found


@pytest.mark.parametrize("pattern", [r"[\w.+-]+@[\w-]+\.[\w.]+", r"\b[\w.]+@\w+\.com\b", r"(\w+\.?)+@x\.com$"])
async def test_a_huge_word_is_judged_and_not_given_up_on(pattern):
    word = "a.b1" * 500_000
    for guardrail in deny_patterns("rule", [pattern]), json_schema("rule", {"not": {"pattern": pattern}}):
        assert await refusal(guardrail, word) is None
        assert await refusal(guardrail, f"{word} desk@x.com") is not None


async def test_a_pattern_that_backtracks_without_end_refuses_the_value():
    reason = await refusal(deny_patterns("rule", [r"^(?=a)(a|aa)+\1$"]), "a" * 200 + "!")

    assert "took too long" in reason
