import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from monai_vstain.utils import InputError, Result, Unfinished, describe, write_atomically, write_json


def make(paths, job, overwrite=False):
    with Result(paths, job, overwrite) as result:
        if not result.finished:
            write_atomically(paths[0], job)
            write_json(paths[1], {"fingerprint": job})
    return result.finished


@pytest.fixture
def paths(tmp_path):
    return [tmp_path / "out/a.txt", tmp_path / "out/a.json"]


def test_the_same_job_is_skipped_or_completed_and_another_is_refused(paths):
    assert [make(paths, "one"), make(paths, "one")] == [False, True]
    paths[0].unlink()
    assert not make(paths, "one")
    with pytest.raises(InputError, match=r"a\.txt: exists.*--overwrite"):
        make(paths, "two")
    assert paths[0].read_text() == "one"
    make(paths, "two", overwrite=True)
    assert (paths[0].read_text(), sorted(os.listdir(paths[0].parent))) == ("two", ["a.json", "a.txt"])


def test_a_second_run_is_refused_until_the_first_ends_or_is_killed(paths):
    code = "import sys, filelock; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(flush=True); input()"
    lock = paths[1].with_name(".a.json.lock")
    with subprocess.Popen([sys.executable, "-c", code, lock], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        with pytest.raises(InputError, match=r"a\.json: another run is writing it"):
            make(paths, "two", overwrite=True)
        first.kill()
    with Result(paths, "one"), pytest.raises(InputError, match="another run"):
        make(paths, "two")
    assert not os.listdir(lock.parent)


def test_a_folder_resumes_from_its_checkpoint_and_then_replaces_the_earlier_one(tmp_path):
    path = tmp_path / "a.zarr"
    write_atomically(path / "old", "")
    with Unfinished(path, "job", spools=1, folder=True) as first:
        write_atomically(first.part / "0", "")
        first.files[0].write(b"kept")
        first.checkpoint(chunks=1)
        first.files[0].write(b"lost")
    with Result([path], "job", overwrite=True), Unfinished(path, "job", spools=1, folder=True) as second:
        assert (second.state, second.files[0].tell()) == ({"chunks": 1}, 4)
        write_atomically(second.part / "1", "")
        second.finish()
        assert os.listdir(path) == ["old"]
    assert (os.listdir(tmp_path), sorted(os.listdir(path))) == (["a.zarr"], ["0", "1"])


def test_another_job_starts_afresh(tmp_path):
    with Unfinished(tmp_path / "a", "one") as first:
        first.files[0].write(b"one")
        first.checkpoint(done=1)
    with Unfinished(tmp_path / "a", "two") as second:
        assert (second.state, second.files[0].tell()) == ({}, 0)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("empty", [np.empty, torch.empty])
def test_too_little_memory_gets_one_line(empty):
    with pytest.raises((MemoryError, RuntimeError)) as error:
        empty(2**55)
    assert describe(error.value).startswith("Out of memory; free some, or lower --tile_size")
    assert describe(RuntimeError("shapes differ")) is None
