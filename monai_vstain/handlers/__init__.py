"""Handlers for the shared trainer."""

from monai_vstain.handlers.checkpointer import Checkpointer, save_tensors
from monai_vstain.handlers.progress import TrainingProgress
from monai_vstain.handlers.tensorboard import TensorBoardLog

__all__ = ["Checkpointer", "TensorBoardLog", "TrainingProgress", "save_tensors"]
