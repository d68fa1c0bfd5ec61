"""Turn a provider's refusal into a `ModelError` that is safe to show."""

import logging
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from typing import Any

import msgspec

from atfgraph.errors import ModelError
from atfgraph.model.endpoint import Endpoint

logger = logging.getLogger("atfgraph.model")

_NO_CREDIT = re.compile(r"insufficient[_ ](quota|credit|balance)|billing_hard_limit|credit balance", re.I)
_TOO_LONG = re.compile(r"context[_ ](length|size|window)", re.I)
_ADVICE = {
    401: "Check the API key (ATFGRAPH_MODEL_API_KEY, or api_key=).",
    403: "Check that the API key may use this model.",
    404: "Check the model's name and the base URL; /v1 is added only to a URL with no path.",
    429: "Slow down with a RateLimiter, or wait with retry_rate_limited.",
}


def label(value: object) -> str | None:
    """Return a provider's code if it looks like one, so that no free text gets into a message in its place."""
    return str(value) if isinstance(value, str | int) and re.fullmatch(r"[\w.\[\]-]{1,64}", str(value)) else None


def provider_error(
    endpoint: Endpoint, request: dict[str, Any], status: int, headers: Mapping[str, str], raw: bytes
) -> ModelError:
    """Describe an error response, or an error that came inside a 200."""
    text = endpoint.redact(raw.decode(errors="replace"))
    details = _details_in(text)
    if status == 200:
        # Gateways that have already sent their headers put the real status in the body.
        inner = (str(details.get(field)) for field in ("code", "status", "status_code"))
        status = next((int(code) for code in inner if re.fullmatch(r"[45]\d\d", code)), status)
    codes = (label(details.get(field)) for field in ("code", "type", "status"))
    code = next((code for code in codes if code and code != str(status)), None)

    no_credit = status == 402 or bool(_NO_CREDIT.search(text))
    retryable = not no_credit and (ModelError.is_passing(status) or (status == 200 and code != "invalid_request_error"))

    outcome = "an error inside HTTP 200" if status == 200 else f"HTTP {status}"
    sentences = [f'{endpoint.url} answered {outcome}{f" ({code})" if code else ""} for model "{request["model"]}".']
    if _may_hold_output(status, details, request):
        logger.debug("%s answered %s: %s", endpoint.url, outcome, text)
        sentences.append('Its words may quote the model, so they go only to the "atfgraph.model" log, at DEBUG.')
    elif said := " ".join(str(details.get("message") or details.get("detail") or "").split())[:400]:
        sentences.append(f'It said: "{said}"')
    sentences.append(_advice(status, text, no_credit=no_credit, retryable=retryable))
    return ModelError(
        " ".join(sentences), status=status, provider_code=code, retryable=retryable, retry_after=_retry_after(headers)
    )


def _details_in(text: str) -> dict[str, Any]:
    try:
        body = msgspec.json.decode(text)
    except msgspec.DecodeError:
        return {} if text.lstrip().startswith("<") else {"message": text}
    if isinstance(body, list) and body:  # Gemini wraps its error in a list.
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    return body if isinstance(body, dict) else {"message": body}


def _may_hold_output(status: int, details: dict[str, Any], request: dict[str, Any]) -> bool:
    """Output guardrails do not see errors, so quote the provider only where no model had a say in its words."""
    if status in (400, 422):
        # A validation error echoes the request, earlier replies included.
        return "failed_generation" in details or any(turn.get("role") == "assistant" for turn in request["messages"])
    # Local servers answer 500, with the text, when they cannot parse what their model wrote.
    return status == 200 or (status >= 500 and status != 503)


def _advice(status: int, text: str, *, no_credit: bool, retryable: bool) -> str:
    if no_credit:
        return "The account is out of quota or credit, so waiting will not help. Check its billing."
    if status in _ADVICE:
        return _ADVICE[status]
    if retryable:
        return "Another attempt may succeed."
    if 300 <= status < 400:
        return "Redirects are not followed: give the final URL."
    if _TOO_LONG.search(text):
        return "The request does not fit the model's context. Shorten the messages, or lower max_tokens."
    if "stream_options" in text:
        return 'If it takes no stream_options, give the model options={"stream_options": None}.'
    return "Check the messages and options against what this provider accepts."


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    for header, per_second in (("retry-after-ms", 1000), ("Retry-After", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[header]) / per_second):
                return max(0.0, seconds)
    with suppress(KeyError, ValueError, OverflowError):
        date = parsedate_to_datetime(headers["Retry-After"])
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    return None
