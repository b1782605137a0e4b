"""Django's lazy text, which travels as the text itself, and its models, which must not travel. It imports nothing."""


def is_lazy_text(cls: type) -> bool:
    """Whether `gettext_lazy` or the like made it. Such a class copies the methods of the type that it stands for."""
    return _derives(cls, "django.utils.functional.Promise") and hasattr(cls, "casefold")


def advice_for(cls: type) -> str:
    """What to pass in place of something that belongs to the database. Empty for any other class."""
    if _derives(cls, "django.db.models.base.Model"):
        return "Pass its key (`.pk`), and load the row where it is needed, since it may have changed by then."
    if _derives(cls, "django.db.models.query.QuerySet"):
        return 'Pass the keys of its rows, as in `list(rows.values_list("pk", flat=True))`.'
    if _derives(cls, "django.utils.functional.LazyObject"):
        return "Pass what it stands for or, for a model such as `request.user`, its key (`.pk`)."
    return ""


def _derives(cls: type, name: str) -> bool:
    return any(f"{base.__module__}.{base.__qualname__}" == name for base in cls.__mro__)
