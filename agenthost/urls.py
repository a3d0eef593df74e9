from django.urls import include, path

from agenthost.admin.site import site

urlpatterns = [
    path("", include("agenthost.api.urls")),
    path("", include("agenthost.frontend.urls")),
    path("", include("agenthost.ops.urls")),
    path("", include("agenthost.openapi.urls")),
    path("admin/", site.urls),
]
handler400 = "agenthost.api.errors.bad_request"
