from django.contrib import admin
from django.contrib.auth.admin import UserAdmin

from shop.models import Customer, Order

admin.site.register(Customer, UserAdmin)
admin.site.register(Order)
