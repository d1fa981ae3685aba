from .checkpointer import Checkpointer as Checkpointer
from .progress import TrainingProgress as TrainingProgress
from .tensorboard import TensorBoardLog as TensorBoardLog
