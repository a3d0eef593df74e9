import uuid

from django.contrib.auth.models import AbstractUser
from django.db import models


class Customer(AbstractUser):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    email = models.EmailField("e-mail address")
    digest_sent_on = models.DateField(null=True, editable=False)


class Order(models.Model):
    class Item(models.TextChoices):
        KETTLE = "kettle"
        TOASTER = "toaster"

    customer = models.ForeignKey(Customer, models.CASCADE, related_name="orders")
    item = models.CharField(max_length=20, choices=Item)
    placed_on = models.DateField(auto_now_add=True)

    def __str__(self):
        return f"Order no. {self.pk}: one {self.item}"
