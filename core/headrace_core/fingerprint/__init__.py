"""Digests of loaded code, which change whenever what the code computes may have changed."""

from headrace_core.fingerprint.api import Fingerprint, changed_parts, fingerprint
from headrace_core.fingerprint.describe.functions import captures
from headrace_core.fingerprint.identity import code_identity, format_1_identity
from headrace_core.fingerprint.traversal.walk import Purpose

__all__ = ["Fingerprint", "Purpose", "captures", "changed_parts", "code_identity", "fingerprint", "format_1_identity"]
