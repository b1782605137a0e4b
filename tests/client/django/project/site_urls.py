from django.urls import path

from headrace.django import dashboard
from headrace.ui import User

urlpatterns = [
    path("ops/jobs/", dashboard()),
    path("look/", dashboard(lambda request: User("guest", read_only=True))),
]
