"""Read the values of options: durations, and JSON that was typed, piped or saved in a file."""

import json
import sys
from pathlib import Path
from typing import Any

import typer

from atfgraph.durations import read_duration


def seconds_in(text: str) -> float:
    if (seconds := read_duration(text)) is None:
        raise typer.BadParameter("it must be a number with a unit, such as 90s, 15m, 12h, 30d or 2w.")
    return seconds


def read_object(given: str, option: str) -> dict[str, Any]:
    value = read_value(given, option)
    if not isinstance(value, dict):
        raise typer.BadParameter("""it must be a JSON object, such as '{"city": "SYD"}'.""", param_hint=option)
    return value


def read_value(given: str, option: str) -> Any:
    """`given` is JSON, `@FILE`, or `-` for stdin."""

    def wrong(problem: str) -> typer.BadParameter:
        return typer.BadParameter(problem, param_hint=option)

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        value: dict[str, Any] = {}
        for key, item in pairs:
            if key in value:
                raise wrong(f"the key {key!r} appears twice in one object.")
            value[key] = item
        return value

    try:
        text: str | bytes = given
        if given == "-":
            text = sys.stdin.buffer.read()
        elif given.startswith("@"):
            text = Path(given[1:]).expanduser().read_bytes()
        value = json.loads(text, object_pairs_hook=without_repeats)
    except OSError as error:
        raise wrong(f"{given[1:]} cannot be read: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise wrong(f"it is not JSON: {error.msg} at line {error.lineno}, column {error.colno}.") from None
    except UnicodeDecodeError as error:
        raise wrong(f"it is not UTF-8 text, at byte {error.start}. Save it as UTF-8.") from None
    except RecursionError:
        raise wrong("it is past the JSON nesting limit.") from None
    except ValueError as error:
        raise wrong(f"it cannot be read: {error}.") from None
    return value
