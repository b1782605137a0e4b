from django.contrib import admin
from django.urls import path
from newsletter import views

from headrace.django import dashboard

urlpatterns = [
    path("", views.home, name="home"),
    path("subscribe/", views.subscribe, name="subscribe"),
    path("publish/", views.publish, name="publish"),
    path("issues/<str:run_id>/", views.progress, name="progress"),
    path("admin/", admin.site.urls),
    path("jobs/", dashboard()),
]
