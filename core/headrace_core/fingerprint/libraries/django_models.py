"""Django's objects, by what was declared. As they are used they fill caches, which say nothing about a result."""

import sys
from collections.abc import Callable
from typing import Any

_RELATED = "django.db.models.fields.related_descriptors"


def declared_parts(value: Any) -> list[object] | None:
    """`None` for an object that isn't Django's, or that can be read in the usual way."""
    read = reader_of(type(value))
    return read(value) if read else None


def reader_of(kind: type) -> Callable[[Any], list[object]] | None:
    if "django" not in sys.modules:
        return None
    for base in kind.__mro__:
        if read := _READERS.get(f"{base.__module__}.{base.__name__}"):
            return read
    # Validators, expressions, constraints and storages all say how they were made, for the sake of migrations.
    if str(kind.__module__).startswith("django.") and hasattr(kind, "deconstruct"):
        return lambda value: [value.deconstruct()]
    return None


def _options(meta: Any) -> list[object]:
    fields = [*meta.local_fields, *meta.local_many_to_many, *meta.private_fields]
    return [meta.app_label, meta.db_table, sorted(meta.original_attrs.items()), fields, list(meta.local_managers)]


def _field(field: Any) -> list[object]:
    """It leads to the model at the other end of a relation, whose methods a query's rows may call."""
    if not hasattr(field, "db_tablespace") or not hasattr(field, "_unique"):
        return [field.name, field.ct_field, field.fk_field]  # a generic foreign key, which has no column
    relation = field.remote_field
    return [field.deconstruct(), getattr(relation, "model", None), getattr(relation, "through", None)]


def _manager(manager: Any) -> list[object]:
    state = {name: held for name, held in vars(manager).items() if name != "creation_counter"}
    return [sorted(state.items())]


def _queryset(rows: Any) -> list[object]:
    """Reading its state in the usual way would run the query."""
    return [rows.model, str(rows.query), rows._db, rows._fields, rows._iterable_class, rows._prefetch_related_lookups]


_READERS: dict[str, Callable[[Any], list[object]]] = {
    "django.db.models.options.Options": _options,
    "django.db.models.fields.Field": _field,
    "django.db.models.fields.reverse_related.ForeignObjectRel": lambda relation: [relation.field, relation.field.model],
    "django.db.models.manager.BaseManager": _manager,
    "django.db.models.query.QuerySet": _queryset,
    "django.db.models.query_utils.DeferredAttribute": lambda descriptor: [descriptor.field],
    f"{_RELATED}.ForwardManyToOneDescriptor": lambda descriptor: [descriptor.field],
    f"{_RELATED}.ReverseOneToOneDescriptor": lambda descriptor: [descriptor.related],
    f"{_RELATED}.ReverseManyToOneDescriptor": lambda descriptor: [descriptor.rel],
    "django.utils.connection.ConnectionProxy": lambda proxy: [proxy._connections, proxy._alias],
    "django.utils.connection.BaseConnectionHandler": lambda handler: [],
}
