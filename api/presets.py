"""Ready-made policies. Each is plain data; adjust one with `Policy.replace`."""

from rerun_ledger.domain.policy.presets import adeptia, default, fixed, flowize, make, pabbly, zoho

__all__ = ["adeptia", "default", "fixed", "flowize", "make", "pabbly", "zoho"]
