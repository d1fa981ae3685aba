"""HTML reports, model cards and their pictures."""

from monai_vstain.reports.class_report import write_class_report
from monai_vstain.reports.comparison import write_comparison
from monai_vstain.reports.explanation import captioned, explanation_strip, mask_picture
from monai_vstain.reports.morphometry_report import write_morphometry_report
from monai_vstain.reports.msr_report import write_msr_report
from monai_vstain.reports.nuclei_report import write_nuclei_report
from monai_vstain.reports.pages import write_page
from monai_vstain.reports.pictures import FieldPictures, false_colour, outlined, reduced, to_picture
from monai_vstain.reports.plots import flow_picture
from monai_vstain.reports.scores import REPORT_FILES, ScoredField, mean_scores
from monai_vstain.reports.stain_report import write_stain_report
from monai_vstain.reports.unpaired_report import write_unpaired_report

__all__ = [
    "REPORT_FILES",
    "FieldPictures",
    "ScoredField",
    "captioned",
    "explanation_strip",
    "false_colour",
    "flow_picture",
    "mask_picture",
    "mean_scores",
    "outlined",
    "reduced",
    "to_picture",
    "write_class_report",
    "write_comparison",
    "write_morphometry_report",
    "write_msr_report",
    "write_nuclei_report",
    "write_page",
    "write_stain_report",
    "write_unpaired_report",
]
