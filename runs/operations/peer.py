"""Whoever is at the other end of a request or a link."""

from dataclasses import dataclass

from atfgraph.errors import AccessDenied
from policies.principal import Principal
from runs.engine.seats import Push, StandingSeat
from runs.engine.service import Service, serving


@dataclass(slots=True)
class Peer:
    service: Service
    principal: Principal
    push: Push | None = None  # Only a link can be pushed to.
    seat: StandingSeat | None = None


def unauthenticated() -> AccessDenied:
    return AccessDenied(
        "The API key is missing, wrong or revoked. Send it as `Authorization: Bearer KEY`, or set ATFGRAPH_API_KEY.",
        code="unauthenticated",
        status=401,
    )


async def authenticate(secret: str) -> Peer:
    service = await serving()
    principal = service.keys.recognise(secret)
    if principal is None and secret.startswith("atfg_"):
        await service.pulse.beat()  # It may have been made a moment ago, elsewhere.
        principal = service.keys.recognise(secret)
    if principal is None:
        raise unauthenticated()
    return Peer(service, principal)
