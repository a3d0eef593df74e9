"""A project with its own user model and admin, set up as docs/mounting.md says."""

import os

import environ

SECRET_KEY = "only-for-this-test"
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "tests.mounting.shop.urls"
if "SHOP_WITHOUT_ASGI" not in os.environ:  # As `startproject` leaves it.
    ASGI_APPLICATION = "tests.mounting.shop.asgi.application"
AUTH_USER_MODEL = "shop.Member"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
TIME_ZONE = "Asia/Tokyo"
STATIC_URL = "/static/"
DATABASES = {"default": {**environ.Env.db_url_config(os.environ["SHOP_DATABASE"]), "ATOMIC_REQUESTS": True}}
if "SHOP_AGENTS_DATABASE" in os.environ:
    own = environ.Env.db_url_config(os.environ["SHOP_AGENTS_DATABASE"])
    DATABASES["agenthost"] = {**DATABASES["default"], "NAME": own["NAME"]}
    AGENTHOST_DATABASE = "agenthost"
    DATABASE_ROUTERS = ["tests.mounting.shop.routers.EverythingInDefault"]
elif DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    DATABASES["default"]["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",
        "init_command": "PRAGMA journal_mode=WAL",
    }
if DATABASES["default"]["ENGINE"].endswith("postgresql"):
    AGENTHOST_LEDGER_URL = os.environ["AGENTHOST_LEDGER_URL"]

INSTALLED_APPS = [
    "tests.mounting.shop",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "agenthost",
    "checkpoints_app",
    "sessions_app",
    "unfold.apps.BasicAppConfig",
    "drf_spectacular_sidecar",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "tests.mounting.shop.middleware.visitor",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

# Those of the shop's own API, none of which may reach agenthost's.
REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["rest_framework.authentication.SessionAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAdminUser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.BrowsableAPIRenderer"],
    "DEFAULT_THROTTLE_CLASSES": ["rest_framework.throttling.AnonRateThrottle"],
    "DEFAULT_THROTTLE_RATES": {"anon": "1/day"},
    "DEFAULT_VERSIONING_CLASS": "rest_framework.versioning.URLPathVersioning",
    "COERCE_BIGINT_TO_STRING": True,
    "DATETIME_FORMAT": "%d.%m.%Y",
}
SPECTACULAR_SETTINGS = {"TITLE": "Shop", "SCHEMA_PATH_PREFIX_INSERT": "/shop"}

AGENTHOST_AGENTS = "tests.mounting.shop.agents"
