"""Errors and atomic files. Nothing here loads a heavy library."""

from monai_vstain.utils.bundles import installed_bundles
from monai_vstain.utils.errors import InputError, describe, exit_on_failure
from monai_vstain.utils.files import (
    all_or_nothing,
    blamed_on,
    digest_files,
    digest_values,
    hold,
    staged_file,
    stored_value,
    write_atomically,
    write_csv,
    write_json,
)
from monai_vstain.utils.memory import reuse_freed_memory
from monai_vstain.utils.progress import progress_bar
from monai_vstain.utils.ranks import gather, join_ranks, leave_ranks, own_share, rank_and_world, usable_cores

__all__ = [
    "InputError",
    "all_or_nothing",
    "blamed_on",
    "describe",
    "digest_files",
    "digest_values",
    "exit_on_failure",
    "gather",
    "hold",
    "installed_bundles",
    "join_ranks",
    "leave_ranks",
    "own_share",
    "progress_bar",
    "rank_and_world",
    "reuse_freed_memory",
    "staged_file",
    "stored_value",
    "usable_cores",
    "write_atomically",
    "write_csv",
    "write_json",
]
