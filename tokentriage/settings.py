"""Django's and Celery's settings, derived from the environment."""

import gc
import hashlib
import ssl
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tokentriage.runtime.environment import Environment
from tokentriage.runtime.folder import DataFolder

# Every process loads this first. At the default threshold, looking for cycles slows its start and its requests.
gc.set_threshold(20_000, 20, 20)

ENVIRONMENT = Environment.read()
DATA_FOLDER = DataFolder(ENVIRONMENT)
_PACKAGE = Path(__file__).parent

DEBUG = False
IS_DEMO = DATA_FOLDER.demo_mark.exists()
SECRET_KEY = DATA_FOLDER.secret_key
BUILT_IN_UPSTREAMS = {
    "openai": (ENVIRONMENT.openai_base_url, ENVIRONMENT.openai_api_key),
    "anthropic": (ENVIRONMENT.anthropic_base_url, ENVIRONMENT.anthropic_api_key),
}

EMBEDDER, JUDGE = ENVIRONMENT.embedder, ENVIRONMENT.judge
PRICE_URL = ENVIRONMENT.price_url
PRICE_REFRESH_SECONDS = max(round(ENVIRONMENT.price_refresh_hours * 3600), 1)

# So that waiting on a connection that the network has dropped takes half a minute, and not two hours.
_KEEPALIVES = {"keepalives_idle": 15, "keepalives_interval": 5, "keepalives_count": 3}
_database: dict[str, Any] = {"connect_timeout": 5, "application_name": "tokentriage", **_KEEPALIVES}
_database |= conninfo_to_dict(DATA_FOLDER.database_url)
DATABASE_URL = make_conninfo(**_database)
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        **{name.upper(): _database.pop(name, "") for name in ("user", "password", "host", "port")},
        "NAME": _database.pop("dbname", "tokentriage"),
        "OPTIONS": _database,
        "CONN_MAX_AGE": 300,
        "CONN_HEALTH_CHECKS": True,
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
REDIS_URL = DATA_FOLDER.redis_url

INSTALLED_APPS = [
    "tokentriage.apps.AdminSiteConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.humanize",
    "django.contrib.postgres",
    "django.contrib.staticfiles",
    "pricing_app",
    "cache_app",
    "evidence_app",
    "tokentriage.apps.ProductConfig",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "tokentriage.dashboard.middleware.page_guards",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
ROOT_URLCONF = "tokentriage.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # A wheel has the templates inside the package, and a checkout beside it.
        "DIRS": [next(folder for folder in (_PACKAGE / "templates", _PACKAGE.parent / "templates") if folder.is_dir())],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "tokentriage.dashboard.base.navigation",
            ]
        },
    }
]
STATIC_URL = "/tt/static/"
# Found without importing plotly, which takes a second: only its script is needed.
STATICFILES_DIRS = [("plotly", Path(str(find_spec("plotly").origin)).with_name("package_data"))]  # type: ignore[union-attr]
WHITENOISE_USE_FINDERS = True

TIME_ZONE = "UTC"
USE_I18N = False

_public = urlsplit(ENVIRONMENT.public_url)
ALLOWED_HOSTS = [
    *("localhost", "127.0.0.1", "[::1]"),
    *filter(None, (_public.hostname, *map(str.strip, ENVIRONMENT.allowed_hosts.split(",")))),
]
CSRF_TRUSTED_ORIGINS = [f"{_public.scheme}://{_public.netloc}"] if _public.netloc else []
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _public.scheme == "https"
# Cookies ignore the port, so Django's usual names would clash with other local sites.
SESSION_COOKIE_NAME = "tt_session"
LOGIN_URL = LOGOUT_REDIRECT_URL = "login"
LOGIN_REDIRECT_URL = "overview"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
DATA_UPLOAD_MAX_MEMORY_SIZE = 32 * 2**20

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "tokentriage.api.auth.TokenAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["tokentriage.api.auth.HasRole"],
    "DEFAULT_RENDERER_CLASSES": ["tokentriage.api.formats.ExactJsonRenderer"],
    "DEFAULT_PARSER_CLASSES": ["tokentriage.api.formats.JsonParser"],
    "DEFAULT_PAGINATION_CLASS": "tokentriage.api.formats.Pages",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "tokentriage.api.exception_handler.explain_failure",
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "ENUM_NAME_OVERRIDES": {"ModeEnum": "cache_app.models.rules.MODES", "ScopeEnum": "cache_app.models.rules.SCOPES"},
    "TITLE": "TokenTriage",
    "VERSION": "1",
    "SCHEMA_PATH_PREFIX": "/tt/api/v1",
    "COMPONENT_SPLIT_REQUEST": True,
    "SERVE_INCLUDE_SCHEMA": False,
}

CELERY_BROKER_URL = REDIS_URL.replace("unix://", "redis+socket://", 1).replace("?db=", "?virtual_host=")
if REDIS_URL.startswith("rediss:") and "ssl_cert_reqs" not in REDIS_URL:
    CELERY_BROKER_USE_SSL = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
_installation = hashlib.sha256(f"{SECRET_KEY} {DATABASES['default']['NAME']}".encode()).hexdigest()[:12]
CELERY_BROKER_TRANSPORT_OPTIONS = {
    # Installations that share a Redis must not take each other's tasks.
    "global_keyprefix": f"tt:{_installation}:",
    "socket_timeout": 5,
}
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_DB_REUSE_MAX = 1000  # A new connection costs more than most tasks do.
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_PUBLISH_RETRY_POLICY = {"max_retries": 1}
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_BEAT_SCHEDULER = "celery.beat:Scheduler"
CELERY_BEAT_SCHEDULE = {
    task: {"task": task, "schedule": seconds, "options": {"expires": seconds}}
    for task, seconds in {
        "cache_app.tasks.delete_expired_entries": 60,
        "cache_app.tasks.tend_vector_indexes": 20,
        "tokentriage.tasks.watch": 5,
        "tokentriage.tasks.apply_retention": 30,
        "evidence_app.tasks.meter_jobs": 2,
        "evidence_app.tasks.reprice": 10,
        "evidence_app.tasks.review_licences": 30,
        "evidence_app.tasks.judge_pairs": 30,
        "evidence_app.tasks.find_opportunities": 10,
        "evidence_app.tasks.refresh_prices": min(60, PRICE_REFRESH_SECONDS),
    }.items()
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "line": {"()": "tokentriage.runtime.logs.LineFormatter", "as_json": ENVIRONMENT.log_format == "json"}
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "line"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        **{name: {"level": "INFO"} for name in ("tokentriage", "evidence_app", "cache_app", "pricing_app")},
    },
}
