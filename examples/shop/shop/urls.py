from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path

from shop import views

urlpatterns = [
    path("", views.home, name="home"),
    path("join/", views.Join.as_view(), name="join"),
    path("login/", LoginView.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("orders/<int:number>/receipt/", views.receipt, name="receipt"),
    path("close/", views.close_account, name="close"),
    path("admin/", admin.site.urls),
    path("agents/", include("agenthost.urls")),
]
