"""Hold what the API saves to the models' own checks, which the admin's forms apply too."""

from django.core.exceptions import ValidationError
from django.db import IntegrityError, models, transaction

from atfgraph.errors import APIError, ConflictError


def in_words(error: ValidationError) -> str:
    return " ".join(f"{field}: {' '.join(said)}" for field, said in error.message_dict.items())


def validated_save(row: models.Model) -> None:
    try:
        row.full_clean()
        with transaction.atomic():
            row.save()
    except ValidationError as error:
        if any(each.code == "unique" for each in error.error_dict.get("name", ())):
            raise ConflictError(in_words(error), code="name_taken") from None
        raise APIError(in_words(error)) from None
    except IntegrityError:
        raise ConflictError(f'The name "{row}" has just been taken. Choose another.', code="name_taken") from None
