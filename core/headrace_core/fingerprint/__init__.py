"""Digests of loaded code, which change whenever what the code computes may have changed."""

from headrace_core.fingerprint.api import Fingerprint, changed_parts, fingerprint
from headrace_core.fingerprint.describe.functions import captures
from headrace_core.fingerprint.identity import code_identity

__all__ = ["Fingerprint", "captures", "changed_parts", "code_identity", "fingerprint"]
