"""Filters and tags for the admin's templates."""

from django import template
from django.contrib.admin.templatetags.admin_list import result_list

from agenthost.admin import columns, links

register = template.Library()
register.filter(columns.link)
register.filter(columns.moment)
register.filter(columns.number)
register.filter(columns.states)
register.filter(columns.unmasked)
register.simple_tag(columns.badge)
register.simple_tag(links.approval_url)
register.simple_tag(links.timeline_url)
register.simple_tag(links.turn_url)
register.simple_tag(links.url, name="row_url")
register.inclusion_tag("agenthost/admin/parts/results.html")(result_list)
