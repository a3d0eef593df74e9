from django.contrib import admin
from django.urls import include, path

from tests.mounting.shop import views
from tests.mounting.shop.models import Member

admin.site.register(Member)

urlpatterns = [path("admin/", admin.site.urls), path("agents/", include("agenthost.urls"))]
urlpatterns += [path(view.__name__, view) for view in (views.ask, views.ask_async, views.ask_atomic)]
