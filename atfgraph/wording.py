"""Put values into words, the same way in the CLI and the Console."""

from datetime import UTC, datetime

from atfgraph.wire.usage import ModelUsage


def duration(start: datetime, end: datetime | None) -> str:
    seconds = max(0.0, ((end or datetime.now(UTC)) - start).total_seconds())
    for longest, unit, length in ((1, "ms", 0.001), (120, "s", 1), (7200, "min", 60), (172_800, "h", 3600)):
        if seconds < longest:
            return f"{seconds / length:.{0 if unit == 'ms' else 1}f} {unit}"
    return f"{seconds / 86_400:.1f} d"


def first_line(text: str, longest: int = 160) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= longest else f"{line[: longest - 1]}…"


def dollars(cost: float | None) -> str:
    return (
        "cost unknown"
        if cost is None
        else f"${cost:,.2f}"
        if cost >= 1 or cost == 0
        else f"${cost:.4f}"
        if cost >= 0.0001
        else "<$0.0001"
    )


def usage_in_words(usage: ModelUsage) -> str:
    calls = f"{usage.calls:,} model call{'' if usage.calls == 1 else 's'}"
    tokens = f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out"
    if usage.unmetered_calls:
        tokens = f"at least {tokens}" if usage.total_tokens else "tokens unknown"
    return f"{calls}, {tokens}, {dollars(usage.cost)}"
