"""Search by id, or by an account's name. Our tables are searched by index, and never by content."""

from django import shortcuts
from django.contrib.admin.views.main import PAGE_VAR
from django.core.paginator import Paginator
from django.http import HttpResponse

from agenthost.admin import hits, pages, pasted
from agenthost.admin.access import AdminRequest, Operator, query_number
from agenthost.admin.paging import PAGE_SIZE
from sessions_app.scopes import across_users

SUGGESTIONS = 10


@across_users()
def find(request: AdminRequest) -> HttpResponse:
    term = request.GET.get("s", "").strip()
    if "HX-Request" in request.headers:
        found = _hits(request.operator, term, SUGGESTIONS + 1)
        context = {"hits": found[:SUGGESTIONS], "has_more": len(found) > SUGGESTIONS, "term": term}
        return shortcuts.render(request, "agenthost/admin/parts/suggestions.html", context)
    current = max(query_number(request, PAGE_VAR, 1), 1)
    # One more than is shown tells whether there is a next page.
    found = _hits(request.operator, term, current * PAGE_SIZE + 1)
    if len(found) == 1 and found[0].is_whole:
        return shortcuts.redirect(found[0].link)
    return pages.render(
        request, "search", "Search", page=Paginator(found, PAGE_SIZE).get_page(current), term=term
    )


def _hits(operator: Operator, text: str, most: int) -> list[hits.Hit]:
    """Those of the first reading that finds anything. Whole ids come first."""
    readings = pasted.readings(text)
    for term in readings:
        if found := hits.whole_ids(operator, term, most) + hits.people(operator, term, most):
            return found[:most]
    parts = pasted.parts(readings[-1]) if readings else []
    for finder, terms in ((hits.whole_ids, parts), (hits.items, readings + parts)):
        for term in terms:
            if found := finder(operator, term, most):
                return found[:most]
    return []
