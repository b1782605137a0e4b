"""Projects that share a store, and have no `NAME`."""

_VISITS = """
import sys
from django.conf import settings

settings.configure(HEADRACE={"URL": sys.argv[1]})
from headrace import HeadraceError
from headrace.django import app

for visit in sys.argv[2:]:
    settings.SECRET_KEY, database = visit.split()
    settings.DATABASES = {"default": {"NAME": database}}
    try:
        app.connect().close()
        print("ok")
    except HeadraceError as error:
        print(error.code)
"""


def test_a_project_may_change_its_key_or_its_database_and_another_is_refused(site, own_redis):
    visits = "old shop", "other blog", "new shop", "new moved", "old shop", "other blog"
    ran = site.python("-c", _VISITS, own_redis.url, *visits)
    refused = "store_of_other_project"
    assert ran.stdout.split() == ["ok", refused, "ok", "ok", "ok", refused], ran.stderr
    site.headrace = {"URL": own_redis.url}
    worker = site.manage("headrace", "worker", "--processes", 1)
    assert (worker.returncode, 'HEADRACE["NAME"]' in worker.stderr) == (1, True)
