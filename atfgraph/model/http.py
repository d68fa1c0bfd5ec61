"""A model behind an OpenAI-compatible HTTP endpoint."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from atfgraph.errors import ModelNotConfigured
from atfgraph.model import prices
from atfgraph.model.assembly import Assembly
from atfgraph.model.dialect import Dialect
from atfgraph.model.endpoint import Endpoint
from atfgraph.model.exchange import Exchange
from atfgraph.model.failures import provider_error
from atfgraph.model.reply import Delta, Message, Reply
from atfgraph.model.structured import structure_of

if TYPE_CHECKING:
    from pydantic import BaseModel

_USUAL_DIALECT = Dialect()
_STREAMING = {"stream": True, "stream_options": {"include_usage": True}}


class HTTPChatModel:
    """A `ChatModel` for OpenAI, Ollama, vLLM, llama.cpp, LiteLLM, OpenRouter and the like.

    It never retries. A request is resent only when the provider refuses how its token cap or schema was worded, and
    the wording that worked is remembered. It needs no closing, and works from any event loop.

    `timeout` bounds a whole `complete` call, and each silence in a stream. `options` are fields for every request; a
    call's own options replace them, and None leaves a field out.
    """

    def __init__(
        self,
        url: str,
        name: str,
        api_key: str | None = None,
        timeout: float = 120.0,
        *,
        headers: Mapping[str, str] | None = None,
        options: Mapping[str, Any] | None = None,
        max_connections: int = 256,
    ) -> None:
        if not name:
            raise ModelNotConfigured("HTTPChatModel needs the name of a model that its provider serves.")
        self.name = name
        self._endpoint = Endpoint(url, api_key, dict(headers or {}), timeout, max_connections)
        self._options = dict(options or {})
        self._dialects: dict[str, Dialect] = {}

    def __repr__(self) -> str:
        return f"HTTPChatModel({self._endpoint.url!r}, {self.name!r})"

    def model_name(self, model: str | None = None) -> str:
        return model or self.name

    def is_priced(self, model: str | None = None) -> bool:
        return prices.is_priced(self.model_name(model), url=self._endpoint.url)

    async def complete(self, messages: Sequence[Message], **options: Any) -> Reply:
        """Return the whole reply. `ChatModel` lists the options; any others go to the provider as they are."""
        async with self._endpoint.deadline(self.model_name(options.get("model"))):
            exchange = await self._open(messages, False, **options)
            return await exchange.read_whole()

    async def stream(self, messages: Sequence[Message], **options: Any) -> AsyncGenerator[Delta, None]:
        """Yield text as it is written. Closing the stream early drops the connection, which stops the model."""
        async with self._endpoint.deadline(self.model_name(options.get("model"))):
            exchange = await self._open(messages, True, **options)
        async with aclosing(exchange.read_stream()) as deltas:
            async for delta in deltas:
                yield delta

    async def _open(
        self,
        messages: Sequence[Message],
        streaming: bool,
        /,
        *,
        model: str | None = None,
        schema: "type[BaseModel] | None" = None,
        tools: Sequence[dict[str, Any]] | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        **extra: Any,
    ) -> Exchange:
        if isinstance(messages, str):
            raise TypeError('messages must be a list, such as [{"role": "user", "content": "Hello"}].')
        if "stream" in extra:
            raise TypeError("There is no stream= option. Call stream() or app.ai_stream() instead.")
        name = self.model_name(model)
        structure = structure_of(schema)

        fields = {**(_STREAMING if streaming else {}), **self._options, **extra, "model": name}
        fields["messages"] = structure.instruct(messages) if structure else list(messages)
        if tools:
            fields["tools"] = list(tools)
        if temperature is not None:
            fields["temperature"] = temperature
        usual_cap = fields.pop("max_tokens", None)
        cap = usual_cap if max_tokens is None else max_tokens
        # Servers that enforce a format by grammar leave the model no way to call a tool, so there the prompt must do.
        may_call_tools = tools and fields.get("tool_choice") != "none"
        enforced = None if may_call_tools or "response_format" in fields else structure

        dialect = known = self._dialects.get(name, _USUAL_DIALECT)
        while True:
            negotiable = dialect.fields(cap, enforced)
            request = {key: value for key, value in (fields | negotiable).items() if value is not None}
            response = await self._endpoint.post(request)
            if response.status == 200:
                break
            with response:
                said = await response.content.read()
            following = dialect.after_refusal(negotiable, enforced, response.status, said.decode(errors="replace"))
            if following is None:
                raise provider_error(self._endpoint, request, response.status, response.headers, said)
            dialect = following
        if dialect is not known:  # Kept only once accepted, so that a misread refusal does no lasting harm.
            self._dialects[name] = dialect
        return Exchange(self._endpoint, request, response, Assembly(name, structure, self._endpoint.url))
