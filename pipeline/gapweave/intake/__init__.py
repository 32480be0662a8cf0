"""Records into `readings`, each with its status."""

from gapweave.intake.intake import Intake
from gapweave.intake.state import IntakeState

__all__ = ["Intake", "IntakeState"]
