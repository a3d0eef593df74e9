from django.urls import include, path
from django.views.generic import RedirectView

from agenthost.admin.site import site

urlpatterns = [
    path("", RedirectView.as_view(url="admin/")),
    path("", include("agenthost.api.urls")),
    path("", include("agenthost.ops.urls")),
    path("", include("agenthost.openapi.urls")),
    path("admin/", site.urls),
]
handler400 = "agenthost.api.errors.bad_request"
