"""With nothing in the environment, the shop keeps SQLite files beside manage.py and prints its mail."""

from pathlib import Path

import environ

env, FOLDER = environ.Env(), Path(__file__).parent.parent

SECRET_KEY = env("SHOP_SECRET_KEY", default="only-for-trying-the-shop")
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "shop.urls"
ASGI_APPLICATION = "shop.asgi.application"
AUTH_USER_MODEL = "shop.Customer"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
LOGIN_URL, LOGIN_REDIRECT_URL, LOGOUT_REDIRECT_URL = "login", "home", "login"
TIME_ZONE = "UTC"
STATIC_URL = "/static/"
SERVESTATIC_USE_FINDERS = True

DATABASES = {
    "default": env.db("SHOP_DATABASE", f"sqlite:///{FOLDER}/shop.sqlite3") | {"ATOMIC_REQUESTS": True},
    # A database of its own, so that the shop's dumps go on working.
    "agenthost": env.db("SHOP_AGENTS_DATABASE", f"sqlite:///{FOLDER}/agents.sqlite3"),
}

AGENTHOST_DATABASE = "agenthost"
AGENTHOST_LEDGER_URL = env("SHOP_LEDGER", default="")
AGENTHOST_AGENTS = "shop.agents"
AGENTHOST_IDENTITY = "django"

CELERY_BROKER_URL = env("SHOP_BROKER", default="redis://127.0.0.1:6379/0")
CELERY_BEAT_SCHEDULE = {
    "digests": {"task": "shop.tasks.send_digests", "schedule": env.float("SHOP_DIGEST_SECONDS", 60)}
}
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"

INSTALLED_APPS = [
    "shop",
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
    "django.middleware.security.SecurityMiddleware",
    "servestatic.middleware.ServeStaticMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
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
