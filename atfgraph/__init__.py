"""Durable calls between agents."""

import logging

from atfgraph.agent import Agent, traverse
from atfgraph.ai.tools import Tool
from atfgraph.attempt.context import ExecutionContext, current_context
from atfgraph.client import Client
from atfgraph.controls import RateLimiter, RateLimitPolicy, ResultCache, retry_rate_limited
from atfgraph.delegation.runner import AgentResult, Runner
from atfgraph.errors import (
    AccessDenied,
    APIError,
    AtfgraphError,
    BudgetExceeded,
    ConflictError,
    GuardrailViolation,
    HandlerError,
    InvalidPayload,
    ModelError,
    ModelNotConfigured,
    NotFound,
    RateLimitExceeded,
    RetryableError,
    ServerUnavailable,
    TraversalCancelled,
    TraversalFailed,
    TraversalTimedOut,
    WaitTimeout,
)
from atfgraph.guardrails import Guardrail, allowed_values, deny_patterns, json_schema, max_chars, require_keys
from atfgraph.handle import Handle
from atfgraph.model import HTTPChatModel, ModelRouter, image
from atfgraph.sensitive import Sensitive
from atfgraph.serverless import ServerlessHost
from atfgraph.wire.joins import Joined, JoinFailed, Outcome
from atfgraph.wire.nodes import Capability
from atfgraph.wire.steps import Event, Path, PathStep, Step
from atfgraph.wire.usage import Budget, Usage
from atfgraph.wire.waits import Approval, Decision

logging.getLogger("atfgraph").addHandler(logging.NullHandler())

__version__ = "0.1.0"

__all__ = [
    "APIError",
    "AccessDenied",
    "Agent",
    "AgentResult",
    "Approval",
    "AtfgraphError",
    "Budget",
    "BudgetExceeded",
    "Capability",
    "Client",
    "ConflictError",
    "Decision",
    "Event",
    "ExecutionContext",
    "Guardrail",
    "GuardrailViolation",
    "HTTPChatModel",
    "Handle",
    "HandlerError",
    "InvalidPayload",
    "JoinFailed",
    "Joined",
    "ModelError",
    "ModelNotConfigured",
    "ModelRouter",
    "NotFound",
    "Outcome",
    "Path",
    "PathStep",
    "RateLimitExceeded",
    "RateLimitPolicy",
    "RateLimiter",
    "ResultCache",
    "RetryableError",
    "Runner",
    "Sensitive",
    "ServerUnavailable",
    "ServerlessHost",
    "Step",
    "Tool",
    "TraversalCancelled",
    "TraversalFailed",
    "TraversalTimedOut",
    "Usage",
    "WaitTimeout",
    "allowed_values",
    "current_context",
    "deny_patterns",
    "image",
    "json_schema",
    "max_chars",
    "require_keys",
    "retry_rate_limited",
    "traverse",
]
