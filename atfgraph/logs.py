"""Make a worker's log say which step each line came from."""

import logging
import os
from datetime import UTC, datetime
from typing import Any

import msgspec

from atfgraph import tracing
from atfgraph.attempt.attempt import running
from atfgraph.errors import AtfgraphError

_STEP_FIELDS = {"step_id": "step_id", "run_id": "root_id", "target": "target", "attempt": "attempt"}
_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class StepFilter(logging.Filter):
    """Gives each record `step_id`, `run_id`, `target`, `attempt` and `trace_id`, which are None outside a step.

    Put it on a handler. It drops nothing, and leaves alone what was passed in `extra`.
    """

    def filter(self, record: logging.LogRecord) -> bool:
        attempt = running.get()
        for name, source in _STEP_FIELDS.items():
            vars(record).setdefault(name, getattr(attempt.task, source) if attempt else None)
        vars(record).setdefault("trace_id", tracing.trace_id(attempt.task.trace if attempt else None))
        return True


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record)} {record.levelname} {record.message}"
        step = " ".join(f"{name}={value}" for name in _STEP_FIELDS if (value := getattr(record, name, None)))
        return f"{line} [{step}]" if step else line


class JSONFormatter(logging.Formatter):
    """One object a line, with whatever was passed in `extra`."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        line |= {name: each for name, each in vars(record).items() if name not in _BUILT_IN and each is not None}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        if record.stack_info:
            line["stack"] = record.stack_info
        return msgspec.json.encode({name: _as_json(each) for name, each in line.items()}).decode()


def _as_json(value: Any) -> msgspec.Raw:
    """A value that cannot be JSON must not cost the whole line."""
    try:
        return msgspec.Raw(msgspec.json.encode(value, enc_hook=repr))
    except (TypeError, ValueError, RecursionError):
        return msgspec.Raw(msgspec.json.encode(ascii(value)))


def set_up(log_format: str | None = None) -> None:
    """A program's own logging set-up stands, except where a format or a level was asked for."""
    log_format = log_format or os.environ.get("ATFGRAPH_LOG_FORMAT")
    level = os.environ.get("ATFGRAPH_LOG_LEVEL", "").upper()
    if log_format and log_format not in ("text", "json"):
        raise AtfgraphError(f'The log format is "{log_format}"; use text or json.', code="bad_setting")
    if level and level not in logging.getLevelNamesMapping():
        raise AtfgraphError(f'ATFGRAPH_LOG_LEVEL is "{level}"; use debug, info, warning or error.', code="bad_setting")
    root, ours = logging.getLogger(), logging.getLogger("atfgraph")
    if not root.handlers:
        logging.basicConfig(level=logging.INFO)
        log_format = log_format or "text"
    if level:
        root.setLevel(level)
    if ours.level == logging.NOTSET:
        ours.setLevel(level or logging.INFO)
    for handler in root.handlers:
        handler.addFilter(StepFilter())
        if log_format:
            handler.setFormatter(JSONFormatter() if log_format == "json" else TextFormatter())
    if log_format == "json":
        logging.captureWarnings(True)
