from django.db import transaction
from django.http import HttpResponse

import agenthost
from tests.mounting.shop.models import Member


@transaction.non_atomic_requests
def ask(request):
    return HttpResponse(agenthost.run("loops", "Hi", user=Member.objects.get().pk).text)


@transaction.non_atomic_requests
async def ask_async(request):
    return HttpResponse((await agenthost.arun("loops", "Hi", user=(await Member.objects.aget()).pk)).text)


def ask_atomic(request):
    try:
        return ask(request)
    except RuntimeError as error:
        return HttpResponse(str(error), status=500)
