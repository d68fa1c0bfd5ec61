"""Which of Django's users are this server's."""

from django.conf import settings
from django.db import models


class Account(models.Model):
    """Another project in the same database shares the tables of users and groups, so those alone let nobody in."""

    # With a constraint, that project could not delete a user who has one.
    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, primary_key=True, db_constraint=False)

    def __str__(self) -> str:
        return str(self.user)
