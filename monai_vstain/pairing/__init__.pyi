from .grading import grade_slides as grade_slides
from .jobs import FieldOptions as FieldOptions
from .run import PairingRun as PairingRun
from .screening import Limits as Limits
