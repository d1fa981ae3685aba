import logging
import os
from pathlib import Path

import pytest

from tests.helpers import QUICK, vstain, write_pairs


@pytest.fixture(scope="session")
def data_dir():
    folder = Path(os.environ.get("VSTAIN_TEST_DATA", "absent"))
    if not folder.is_dir():
        pytest.skip("VSTAIN_TEST_DATA does not name a folder of real images")
    return folder.resolve()


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    """A manifest of simulated two-channel 16-bit pairs at 0.5 µm/px: three train, one val, one test. Read only."""
    return write_pairs(tmp_path_factory.mktemp("pairs"))


@pytest.fixture(scope="session")
def run_folder(pairs, tmp_path_factory):
    """A model trained on ``pairs`` for a few seconds. Read only."""
    folder = tmp_path_factory.mktemp("runs") / "model"
    vstain("train", "registain", "--manifest", pairs, "--output_dir", folder, *QUICK, "--max_steps", 400)
    return folder


@pytest.fixture(autouse=True)
def _no_stale_log_streams():
    """A bundle's logging.conf binds to the standard output of the test that ran it."""
    yield
    logging.getLogger("monai_vstain").handlers.clear()
