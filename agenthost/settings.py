"""Settings of the standalone service. docs/settings.md lists the environment variables behind them."""

from datetime import timedelta

from agenthost import environment

_given = environment.agenthost_settings()
globals().update(_given)
_hosted = _given["AGENTHOST_MODE"] == "hosted"

DEBUG = False
SECRET_KEY = environment.secret_key(hosted=_hosted)
SECRET_KEY_FALLBACKS = list(environment.listed("AGENTHOST_SECRET_KEY_FALLBACKS"))
ALLOWED_HOSTS = list(environment.listed("AGENTHOST_ALLOWED_HOSTS") or ("localhost", "127.0.0.1", "[::1]"))
DATABASES = {"default": environment.database()}
CELERY_BROKER_URL = environment.text("CELERY_BROKER_URL")
ROOT_URLCONF = "agenthost.urls"
TIME_ZONE = "UTC"
USE_I18N = False

INSTALLED_APPS = [
    "agenthost",
    "agenthost.management.standalone",  # Before the apps whose commands it extends.
    "checkpoints_app",
    "sessions_app",
    "django.contrib.admin.apps.SimpleAdminConfig",
    "unfold.apps.BasicAppConfig",
    "axes",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "drf_spectacular_sidecar",
]

# Requests that run or stream a turn skip all of it: see agenthost/api/handler.py.
MIDDLEWARE = [
    "agenthost.api.local_mode.LocalOnlyMiddleware",
    "django.middleware.security.SecurityMiddleware",
    "servestatic.middleware.ServeStaticMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]

AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
SESSION_COOKIE_AGE = 12 * 3600

# By account and address together. By address alone, a proxy that uvicorn has not been told to trust
# (FORWARDED_ALLOW_IPS) would let one stranger lock out every operator.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_RESET_ON_SUCCESS = True
AXES_LOCKOUT_CALLABLE = "agenthost.admin.logins.locked_out"
AXES_CLIENT_IP_CALLABLE = "agenthost.admin.logins.client_address"
# What is typed as the name may be a password. The second setting masks it in the log and the stored form.
AXES_USERNAME_CALLABLE = "agenthost.admin.logins.lockout_name"
AXES_SENSITIVE_PARAMETERS = ["username", "ip_address"]
# Logins are in the audit log.
AXES_DISABLE_ACCESS_LOG = True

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

# Served straight from the installed packages, so there is no collectstatic step.
STATIC_URL = "/static/"
SERVESTATIC_USE_FINDERS = True

if _hosted:
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    # Redirects to TLS and HSTS are the proxy's job.
    SILENCED_SYSTEM_CHECKS = ["security.W004", "security.W008"]

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "json": {"()": "agenthost.logs.JsonFormatter"},
        "plain": {
            "class": "agenthost.logs.PlainFormatter",
            "format": "%(asctime)s %(levelname)s %(message)s",
            "datefmt": "%H:%M:%S",
        },
    },
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "json" if _hosted else "plain"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {
        "agenthost": {"level": environment.log_level()},
        # Its warnings only repeat a 4xx with the path, which may hold a user id.
        "django.request": {"level": "ERROR"},
        # Its warnings quote a malformed upload, whose sender gets a 400.
        "python_multipart": {"level": "ERROR"},
    },
}
