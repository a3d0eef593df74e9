"""The shop's agents. They need no model. `turn.user_id` is the customer's primary key."""

import re
from datetime import timedelta

import agenthost
from shop import pdf
from shop.models import Order


@agenthost.agent("warranty", default=True)
async def warranty(turn):
    """Reads an uploaded receipt, and answers with a warranty certificate."""
    numbers = [int(found) for file in turn.files for found in re.findall(rb"Order no\. (\d{1,9})", file.data)]
    # A receipt is whatever the customer uploads, so it only picks among their own orders.
    own = Order.objects.filter(customer=turn.user_id).select_related("customer")
    order = await own.filter(pk__in=numbers[:100]).afirst()
    if order is None:
        yield "Please upload the receipt of one of your orders."
        return
    until = order.placed_on + timedelta(days=730)
    yield f"Your {order.item} is covered until {until}."
    lines = ["Warranty certificate", str(order), f"For {order.customer}, until {until}"]
    yield agenthost.File(f"warranty-{order.pk}.pdf", pdf.page(lines), "application/pdf")


@agenthost.agent("digest")
async def digest(turn):
    """Tells of the orders since the last digest, which its session remembers."""
    own = Order.objects.filter(customer=turn.user_id).order_by("pk")
    news = [order async for order in own.filter(pk__gt=turn.state.get("last_order", 0))]
    if news:
        turn.state["last_order"] = news[-1].pk
    yield "\n".join(["Since your last digest:", *map(str, news or ["No new orders."])])
