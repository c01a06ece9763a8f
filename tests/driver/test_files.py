import resource
from contextlib import contextmanager

import numpy as np
import pytest
from support import network, normal

import netkiln as nk
from netkiln.arrays import write_arrays
from netkiln.dsl.archive import write_archive
from netkiln.files import replacing


@contextmanager
def disk_full_after(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def dense(count):
    return network(lambda x: nk.dense(x, normal(count, 1000)), normal(1, 1000))[0]


WRITERS = {
    "y.npy": lambda path, count: write_arrays(path, {"y": normal(count, 1000)}),
    "y.npz": lambda path, count: write_arrays(path, {"y": normal(count, 1000)}),
    "m.nkq": lambda path, count: write_archive(dense(count), path),
    "build": lambda path, count: nk.compile(dense(count), out=path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_leaves_the_last_output_whole(tmp_path, name):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    WRITERS[name](tmp_path / name, 8)
    before = contents()
    with disk_full_after(4 * 10**6), pytest.raises(nk.NetkilnError, match="cannot write"):
        WRITERS[name](tmp_path / name, 1200)
    assert contents() == before


def test_a_link_and_its_files_mode_are_kept(tmp_path):
    (real := tmp_path / "real.npy").touch(0o600)
    (link := tmp_path / "link.npy").symlink_to(real)
    with replacing(link) as file:
        np.save(file, [1, 2])
    assert link.is_symlink() and np.load(real).tolist() == [1, 2] and real.stat().st_mode & 0o777 == 0o600
