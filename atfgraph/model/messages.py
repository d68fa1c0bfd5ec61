"""Put what a caller wrote into the messages that providers take, or say what is wrong with it."""

import inspect
import os
from collections.abc import Sequence
from typing import Any

from atfgraph.errors import AtfgraphError
from atfgraph.model.reply import Message

Content = str | Sequence[Any]  # Text, or parts such as ["What is this?", image(path)].


def system_messages(*texts: Content | None) -> list[Message]:
    """At most one, as some models take no more."""
    given = [_content(text) for text in texts if text]
    if all(isinstance(each, str) for each in given):
        return [{"role": "system", "content": "\n\n".join(given)}] if given else []
    parts = [part for each in given for part in (_content([each]) if isinstance(each, str) else each)]
    return [{"role": "system", "content": parts}]


def messages_of(earlier: Sequence[Message] | None, user: Content | None, *, may_be_empty: bool) -> list[Message]:
    messages: list[Message] = []
    for message in earlier or ():
        if not isinstance(message, dict):
            raise _refusal('messages= is a list of dicts, as in [{"role": "user", "content": "Hi"}].')
        content = message.get("content")
        is_ready = content is None or isinstance(content, str)
        messages.append(message if is_ready else message | {"content": _content(content)})
    if user is not None:
        messages.append({"role": "user", "content": _content(user)})
    if not (messages or may_be_empty):
        raise _refusal("A model needs a question, or messages=.")
    return messages


def _content(content: object) -> Any:
    if isinstance(content, str):
        return content
    if isinstance(content, Sequence) and not isinstance(content, bytes):
        return [_part(part) for part in content]
    if isinstance(content, dict) and str(content.get("type")) in content:  # One part, as from image().
        return [content]
    raise _misfit(content)


def _part(part: Any) -> Any:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, dict) and "role" not in part:
        return part
    if hasattr(part, "model_dump") and hasattr(part, "type"):  # As another library models a part.
        return part.model_dump(mode="json", by_alias=True, exclude_none=True)
    raise _misfit(part)


def _misfit(part: object) -> AtfgraphError:
    if isinstance(part, dict) and "role" in part:
        advice = "Give a conversation as messages=."
    elif isinstance(part, bytes | os.PathLike):
        advice = "Wrap an image in image(…)."
    elif inspect.isawaitable(part):
        advice = "Is an await missing?"
    else:
        advice = "Write data out as text, as with model_dump_json() or json.dumps()."
    return _refusal(f"A message holds text and images, not {type(part).__name__}. {advice}")


def _refusal(message: str) -> AtfgraphError:
    return AtfgraphError(message, code="bad_option")
