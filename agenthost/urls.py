from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

urlpatterns = [
    path("", RedirectView.as_view(url="admin/")),
    path("", include("agenthost.api.urls")),
    path("admin/", admin.site.urls),
]
