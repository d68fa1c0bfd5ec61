"""Reach a provider's chat-completions URL."""

import re
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from atfgraph.errors import ModelError, ModelNotConfigured
from atfgraph.model.connections import shared_session
from atfgraph.model.deadline import Deadline

if TYPE_CHECKING:
    from aiohttp import ClientResponse

_PATH = "/chat/completions"


def _however_escaped(character: str) -> str:
    """A provider that echoes a key may do so in JSON, in JSON within JSON, or in a URL."""
    return rf"(?:\\{{0,3}}{re.escape(character)}|(?i:\\{{1,2}}u{ord(character):04x}|%{ord(character):02x}))"


class Endpoint:
    def __init__(
        self, base_url: str, api_key: str | None, headers: dict[str, str], timeout: float, max_connections: int
    ) -> None:
        parts = urlsplit(base_url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ModelNotConfigured("A model's URL needs a scheme and a host, as in http://127.0.0.1:11434.")
        # A base with a path is taken at its word: not every provider's prefix ends in /v1.
        parts = parts._replace(path=(parts.path.rstrip("/") or "/v1").removesuffix(_PATH) + _PATH, fragment="")
        self._full_url = parts.geturl()
        self._host = parts.netloc.rpartition("@")[2]
        self.url = f"{parts.scheme}://{self._host}{parts.path}"  # Safe to show: no password and no query.

        api_key = (api_key or "").strip()  # A key read from a file often ends in a newline.
        if api_key and (parts.username or not api_key.isprintable()):
            raise ModelNotConfigured("A model's API key must be one line, and cannot go with a login in the URL.")
        self._headers = {"Content-Type": "application/json"}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"
        self._headers |= headers

        in_query = (pair.partition("=")[2] for pair in parts.query.split("&"))
        tokens = (value.rpartition(" ")[2] for value in headers.values())  # As in "Bearer KEY".
        self._secrets = [secret for secret in (api_key, parts.password) if secret]
        # These are mostly not secret, and blanking a short one such as "1" would garble every message.
        self._secrets += [value for value in (*headers.values(), *tokens, *in_query) if len(value) >= 12]
        self._timeout = timeout
        self._max_connections = max_connections

    async def post(self, body: dict[str, Any]) -> "ClientResponse":
        """Send one request. Call this, and read the response, inside `deadline()`."""
        try:
            data = msgspec.json.encode(body)
        except (TypeError, UnicodeError) as error:
            raise ModelError(f"The messages or options cannot be sent as JSON: {error}") from None
        session = await shared_session(self._max_connections)
        # Following a redirect would turn the POST into a GET, or hand the prompt to another host.
        return await session.post(
            self._full_url, data=data, headers=self._headers, proxy=self._proxy, allow_redirects=False
        )

    def deadline(self, model: str) -> "Deadline":
        return Deadline(self.url, model, self._timeout)

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = re.sub("".join(map(_however_escaped, secret)), "[hidden]", text)
        return text

    @cached_property
    def _proxy(self) -> str | None:
        # aiohttp's `trust_env` would look this up again, in a thread, for every request.
        from urllib.request import getproxies, proxy_bypass

        proxy = getproxies().get(self.url.partition(":")[0])
        if not proxy or proxy_bypass(self._host):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"
