"""Errors and atomic files. Nothing here loads a heavy library."""

from monai_vstain.utils.bundles import installed_bundles
from monai_vstain.utils.digests import digest_files, digest_values
from monai_vstain.utils.errors import InputError, count_of, describe, exit_on_failure
from monai_vstain.utils.files import (
    all_or_nothing,
    blamed_on,
    staged_file,
    stored_value,
    write_atomically,
    write_csv,
    write_json,
)
from monai_vstain.utils.guards import (
    OVERWRITE,
    held_folder,
    hold,
    refuse_existing,
    refuse_inputs,
    refuse_newer,
    require_same,
)
from monai_vstain.utils.memory import reuse_freed_memory
from monai_vstain.utils.pacing import Interval, ahead
from monai_vstain.utils.progress import progress_bar
from monai_vstain.utils.ranks import gather, join_ranks, leave_ranks, own_share, rank_and_world, usable_cores

__all__ = [
    "OVERWRITE",
    "InputError",
    "Interval",
    "ahead",
    "all_or_nothing",
    "blamed_on",
    "count_of",
    "describe",
    "digest_files",
    "digest_values",
    "exit_on_failure",
    "gather",
    "held_folder",
    "hold",
    "installed_bundles",
    "join_ranks",
    "leave_ranks",
    "own_share",
    "progress_bar",
    "rank_and_world",
    "refuse_existing",
    "refuse_inputs",
    "refuse_newer",
    "require_same",
    "reuse_freed_memory",
    "staged_file",
    "stored_value",
    "usable_cores",
    "write_atomically",
    "write_csv",
    "write_json",
]
