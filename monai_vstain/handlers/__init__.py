"""Handlers for the shared trainer."""

from monai_vstain.handlers.checkpointer import Checkpointer
from monai_vstain.handlers.progress import TrainingProgress
from monai_vstain.handlers.tensorboard import TensorBoardLog

__all__ = ["Checkpointer", "TensorBoardLog", "TrainingProgress"]
