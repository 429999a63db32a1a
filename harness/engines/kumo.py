"""The name under which configs and subclasses may know KumoTabular's engine."""

from harness.models.kumo.engine import KumoEngine

__all__ = ["KumoEngine"]
