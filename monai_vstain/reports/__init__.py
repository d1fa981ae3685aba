"""HTML reports, model cards and their pictures."""

from monai_vstain.reports.pages import write_page
from monai_vstain.reports.pictures import FieldPictures, false_colour, to_picture
from monai_vstain.reports.stain_report import REPORT_FILES, ScoredField, headline, mean_scores, write_stain_report

__all__ = [
    "REPORT_FILES",
    "FieldPictures",
    "ScoredField",
    "false_colour",
    "headline",
    "mean_scores",
    "to_picture",
    "write_page",
    "write_stain_report",
]
