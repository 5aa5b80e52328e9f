"""The constants that firmware needs, by name and as C."""

from quantkit.firmware.plan_report import PlanReport

__all__ = ["PlanReport"]
