from django.contrib.auth import logout
from django.contrib.auth.decorators import login_required
from django.contrib.auth.forms import UserCreationForm
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse_lazy
from django.views.decorators.http import require_POST
from django.views.generic import CreateView

from shop.models import Customer, Order


class JoinForm(UserCreationForm):
    class Meta(UserCreationForm.Meta):
        model, fields = Customer, ["username", "email"]


class Join(CreateView):
    form_class, template_name, success_url = JoinForm, "shop/join.html", reverse_lazy("login")


@login_required
def home(request):
    if (item := request.POST.get("item")) in Order.Item.values:
        request.user.orders.create(item=item)
        return redirect("home")
    return render(
        request, "shop/home.html", {"items": Order.Item.values, "orders": request.user.orders.all()}
    )


@login_required
def receipt(request, number):
    order = get_object_or_404(request.user.orders, pk=number)
    headers = {"content-disposition": f'attachment; filename="receipt-{number}.txt"'}
    return HttpResponse(f"{order}\nPaid on {order.placed_on}\n", "text/plain", headers=headers)


@login_required
@require_POST
def close_account(request):
    request.user.delete()  # Their chats and files are erased once this request's transaction commits.
    logout(request)
    return redirect("login")
