"""Reach a provider's chat-completions URL."""

import re
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, urlsplit

from atfgraph.errors import ModelError, ModelNotConfigured
from atfgraph.model.connections import shared_pool
from atfgraph.model.deadline import Deadline
from atfgraph.wire import payload

if TYPE_CHECKING:
    from atfgraph.model.posting import Poster, Response

_PATH = "/chat/completions"


def _however_escaped(character: str) -> str:
    """A provider that echoes a key may do so in JSON, in JSON within JSON, or in a URL."""
    return rf"(?:\\{{0,3}}{re.escape(character)}|(?i:\\{{1,2}}u{ord(character):04x}|%{ord(character):02x}))"


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url.strip())
        host, _ = (parts.hostname or "").encode("idna"), parts.port
    except ValueError:  # The URL is not quoted: what seems to be its port may be a password.
        raise ModelNotConfigured(
            "A model's URL has a bad host or port. In a password, write / as %2F, ? as %3F and # as %23."
        ) from None
    if parts.scheme not in ("http", "https") or not host:
        raise ModelNotConfigured("A model's URL needs a scheme and a host, as in http://127.0.0.1:11434.")
    return parts


def _header_value(name: str, value: object) -> str:
    if not (isinstance(value, str) and value.strip().expandtabs().isprintable()):
        raise ModelNotConfigured(f"A model's header {name!r} must be one line of text.")
    return value.strip()


def _encoded(body: dict[str, Any]) -> bytes:
    try:
        return payload.long_to_json(body)
    except (TypeError, ValueError, RecursionError) as error:
        raise ModelError(f"The messages or options cannot be sent as JSON: {error}") from None


class Endpoint:
    def __init__(
        self, base_url: str, api_key: str | None, headers: dict[str, str], timeout: float, max_connections: int
    ) -> None:
        parts = _split(base_url)
        # A base with a path is taken at its word: not every provider's prefix ends in /v1.
        parts = parts._replace(path=(parts.path.rstrip("/") or "/v1").removesuffix(_PATH) + _PATH, fragment="")
        self._full_url = parts.geturl()
        self._host = parts.netloc.rpartition("@")[2]
        self.url = f"{parts.scheme}://{self._host}{parts.path}"  # Safe to show: no password and no query.

        if not isinstance(api_key, str | None):
            raise ModelNotConfigured("A model's API key must be a str. For a SecretStr, call get_secret_value().")
        api_key = (api_key or "").strip()  # A key read from a file often ends in a newline.
        if not api_key.isprintable():
            raise ModelNotConfigured("A model's API key must be one line.")
        headers = {name: _header_value(name, value) for name, value in headers.items()}
        self._headers = {"Content-Type": "application/json"}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"
        self._headers |= headers
        if (parts.username or parts.password) and "authorization" in map(str.lower, self._headers):
            raise ModelNotConfigured("A login in a model's URL cannot go with an API key or an Authorization header.")

        in_query = (pair.partition("=")[2] for pair in parts.query.split("&"))
        tokens = (value.rpartition(" ")[2] for value in headers.values())  # As in "Bearer KEY".
        self._secrets = [secret for secret in (api_key, parts.password) if secret]
        # These are mostly not secret, and blanking a short one such as "1" would garble every message.
        self._secrets += [value for value in (*headers.values(), *tokens, *in_query) if len(value) >= 12]
        self._timeout = timeout
        self._max_connections = max_connections

    def __getstate__(self) -> dict[str, Any]:
        """The poster refers to an event loop, which cannot be copied."""
        return {name: value for name, value in vars(self).items() if name != "_poster"}

    async def post(self, body: dict[str, Any]) -> "Response":
        """Send one request. Call this, and read the response, inside `deadline()`."""
        return await self._poster.post(await shared_pool(self._max_connections), _encoded(body))

    def deadline(self, model: str) -> "Deadline":
        return Deadline(self.url, model, self._timeout)

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = re.sub("".join(map(_however_escaped, secret)), "[hidden]", text)
        return text

    @cached_property
    def _poster(self) -> "Poster":
        from atfgraph.model.posting import Poster

        try:
            return Poster(self._full_url, self._headers, self._proxy())
        except ValueError:  # Its words may quote a password.
            raise ModelNotConfigured(
                f"Either {self.url} or the environment's proxy is not a valid URL. Check the host, port and login."
            ) from None

    def _proxy(self) -> str | None:
        from urllib.request import getproxies, proxy_bypass

        proxy = getproxies().get(self.url.partition(":")[0])
        if not proxy or proxy_bypass(self._host):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"
