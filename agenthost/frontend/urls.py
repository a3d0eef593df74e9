from django.urls import path
from django.views.generic import RedirectView

from agenthost.frontend import views

urlpatterns = [
    path("", views.home),
    path("chat", views.chat_file, {"name": "index.html"}),
    path("chat/", RedirectView.as_view(url="../chat")),
    path("chat/session", views.chat_session),
    *(path(name, views.chat_file, {"name": name}) for name in views.ASSETS),
]
