"""What a fit tells its user: the plan before it, and the report after it."""

from ridgeless.engine.report import FitReport, Plan, Status

__all__ = ["FitReport", "Plan", "Status"]
