import uuid

from django.contrib.auth.models import AbstractBaseUser, PermissionsMixin, UserManager
from django.db import models


class MemberManager(UserManager):
    def create_superuser(self, email, password):
        member = self.model(email=email, is_staff=True, is_superuser=True)
        member.set_password(password)
        member.save()


class Member(AbstractBaseUser, PermissionsMixin):
    """No username, and no integer key."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    email = models.EmailField(unique=True)
    is_staff = models.BooleanField(default=False)

    objects = MemberManager()
    USERNAME_FIELD = "email"
