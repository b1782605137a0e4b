import json
import os

import django

SECRET_KEY, *SECRET_KEY_FALLBACKS = os.environ.get("SITE_KEYS", "tests").split(",")
TIME_ZONE = "Asia/Tokyo"
ROOT_URLCONF = "site_urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "headrace.django",
    "shop",
    "blog",
    *(["django_tasks"] if django.VERSION < (6,) else []),
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.auth.middleware.LoginRequiredMiddleware",
]
HEADRACE = json.loads(os.environ["SITE_HEADRACE"])
TASKS = {"default": {"BACKEND": "headrace.django.Backend", "QUEUES": ["default", "mail"]}}
DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", **json.loads(os.environ["SITE_DATABASE"])},
    "other": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
}


class OutboxInOther:
    def db_for_write(self, model, **hints):
        return "other" if model._meta.app_label == "headrace" else None

    def allow_migrate(self, database, app_label, **hints):
        return database == "other" if app_label == "headrace" else None


DATABASES["other"]["NAME"] = os.environ.get("SITE_OTHER_FILE", ":memory:")
if file := os.environ.get("SITE_OUTBOX_FILE"):
    DATABASES["other"]["NAME"], DATABASE_ROUTERS = file, [OutboxInOther()]
MIGRATION_MODULES = dict.fromkeys(["auth", "contenttypes", "sessions"])
