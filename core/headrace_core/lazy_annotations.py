"""Reading annotations on every Python. From 3.14 they are evaluated when first read, and that can fail."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    def annotations_of(owner: Any) -> dict[str, Any]:
        """A function's or a class's own annotations. A name that isn't defined gives a `ForwardRef`."""
        members = vars(owner) if isinstance(owner, type) else {}
        if any(inspect.isdatadescriptor(members.get(name)) for name in ("__annotate__", "__annotations__")):
            return {}  # The class defines the attribute for its instances, as a proxy does.
        return get_annotations(owner, format=Format.FORWARDREF)

    def signature_of(fn: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
        return inspect.signature(fn, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)

else:

    def annotations_of(owner: Any) -> dict[str, Any]:
        """A function's or a class's own annotations."""
        found = vars(owner).get("__annotations__") if isinstance(owner, type) else getattr(owner, "__annotations__", {})
        return found if isinstance(found, dict) else {}

    def signature_of(fn: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
        return inspect.signature(fn, follow_wrapped=follow_wrapped)
