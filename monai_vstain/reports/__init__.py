"""HTML reports, model cards and their pictures."""

from monai_vstain.reports.comparison import write_comparison
from monai_vstain.reports.pages import write_page
from monai_vstain.reports.pictures import FieldPictures, false_colour, outlined, reduced, to_picture
from monai_vstain.reports.plots import flow_picture
from monai_vstain.reports.scores import REPORT_FILES, ScoredField, mean_scores

__all__ = [
    "REPORT_FILES",
    "FieldPictures",
    "ScoredField",
    "false_colour",
    "flow_picture",
    "mean_scores",
    "outlined",
    "reduced",
    "to_picture",
    "write_comparison",
    "write_page",
]
