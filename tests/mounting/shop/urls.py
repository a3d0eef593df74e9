from django.contrib import admin
from django.urls import include, path

from tests.mounting.shop.models import Member

admin.site.register(Member)

urlpatterns = [path("admin/", admin.site.urls), path("agents/", include("agenthost.urls"))]
