"""The settings of the engine and its services. An operator changes them through variables named ATFGRAPH_…"""

import hashlib
import os
from typing import Any

from django.http.request import split_domain_port

from atfgraph.wire.payload import Limits
from atfgraph_console import environment

LEASE_SECONDS = environment.positive("ATFGRAPH_LEASE_SECONDS", 15.0)
LIMITS = Limits(
    *(
        environment.positive(f"ATFGRAPH_MAX_{name.upper()}", getattr(Limits(), name))
        for name in Limits.__struct_fields__
    )
)
RETENTION_DAYS = (
    environment.positive("ATFGRAPH_RETENTION_DAYS", 1.0) if os.environ.get("ATFGRAPH_RETENTION_DAYS") else None
)
DATA_UPLOAD_MAX_MEMORY_SIZE = FILE_UPLOAD_MAX_MEMORY_SIZE = LIMITS.message_bytes

DEBUG = False
SECRET_KEY = environment.secret("ATFGRAPH_SECRET_KEY")
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]", *environment.listed("ATFGRAPH_ALLOWED_HOSTS")]
# Browsers share cookies between ports, so two servers on one machine would sign each other out.
SESSION_COOKIE_NAME = f"atfgraph_{hashlib.sha256(SECRET_KEY.encode()).hexdigest()[:8]}"
CSRF_COOKIE_NAME = f"{SESSION_COOKIE_NAME}_csrf"

# Where people reach the servers through a proxy.
PUBLIC_URL = environment.origin("ATFGRAPH_PUBLIC_URL")
if PUBLIC_URL:
    ALLOWED_HOSTS.append(split_domain_port(PUBLIC_URL.partition("://")[2])[0])
    CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
if PUBLIC_URL.startswith("https:"):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_SSL_HOST = PUBLIC_URL.partition("://")[2]
    SECURE_HSTS_SECONDS = 365 * 86_400
SILENCED_SYSTEM_CHECKS = [
    "security.W002",  # content_policy.py sends X-Frame-Options.
    # HSTS for subdomains, and preloading, bind more than this one host, so they are for the domain's owner to choose.
    "security.W005",
    "security.W021",
]

DATABASES: dict[str, Any] = {
    "default": environment.database("ATFGRAPH_DATABASE_URL") | {"CONN_MAX_AGE": 0, "CONN_HEALTH_CHECKS": True}
}
DATABASES["default"].setdefault("OPTIONS", {})["pool"] = {"min_size": 1, "max_size": 10, "timeout": 5}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

REDIS_URL = environment.redis("ATFGRAPH_REDIS_URL")
CHANNEL_LAYERS = {
    # Not channels_redis's core layer, whose blocking read outlasts redis-py's socket timeout.
    "default": {"BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer", "CONFIG": {"hosts": [REDIS_URL]}}
    if REDIS_URL
    else {"BACKEND": "channels.layers.InMemoryChannelLayer"}
}
SWEEP_SECONDS = min(0.5, LEASE_SECONDS / 4)
CELERY_BROKER_URL = REDIS_URL or "memory://"
CELERY_TASK_DEFAULT_QUEUE = "atfgraph"  # Another Celery app on the same Redis would take our tasks, and drop them.
CELERY_BROKER_CONNECTION_MAX_RETRIES = None  # A worker that gave up on Redis would leave nobody to sweep.
# One short task at a time needs no child processes, and no remote control.
CELERY_WORKER_POOL = "solo"
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_BEAT_SCHEDULE = {
    # A sweep that has waited in the broker has been overtaken by a newer one.
    "sweep": {"task": "atfgraph.sweep", "schedule": SWEEP_SECONDS, "options": {"expires": 5}},
    "bulk_actions": {"task": "atfgraph.bulk_actions", "schedule": 2.0, "options": {"expires": 5}},
}
if RETENTION_DAYS:
    _period = min(5.0, RETENTION_DAYS * 86_400)
    CELERY_BEAT_SCHEDULE["retention"] = {"task": "atfgraph.retention", "schedule": _period, "options": {"expires": 5}}
CELERY_BEAT_SCHEDULER = "atfgraph_console.celery:Scheduler"
CELERY_BEAT_MAX_LOOP_INTERVAL = SWEEP_SECONDS

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "WARNING"},
        # Its warnings name the path of each refused request, and a sign-in link's path is a secret.
        "django.request": {"level": "ERROR"},
        "psycopg.pool": {"level": "ERROR"},
    },
}
