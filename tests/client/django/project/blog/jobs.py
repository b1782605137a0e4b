"""Tasks in a module that nothing imports for the worker."""

import time
from importlib import import_module
from pathlib import Path

import django
from django.utils import timezone, translation
from shop.models import Customer

from headrace import RetryAfter

library = import_module("django_tasks" if django.VERSION < (6,) else "django.tasks")
task = library.task


@task
def add(a, b=0):
    return (a + b, "sum")


@task
async def customers():
    return await Customer.objects.acount()


@task
def fail():
    raise KeyError("gone")


@task
def unfit():
    return object()


@task(takes_context=True)
def introspect(context):
    return [context.attempt, context.task_result.id, context.task_result.status]


@task(queue_name="mail")
def wait_for(file):
    while not Path(file).exists():
        time.sleep(0.01)


def plain():
    return 1


@task
def insist():
    raise RetryAfter(1)


@task
def locale():
    return f"{translation.get_language()} {timezone.get_current_timezone_name()}"
