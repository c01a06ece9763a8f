"""Running on another machine: here, an sshd of the test's own on loopback."""

import gc
import os
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from small_network import assert_right, small_network
from support import missing, need_program, network, normal

import netkiln as nk


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """The address, and the folder for the board's temporary files. `ssh` reads none of the user's keys or settings."""
    folder, ssh = tmp_path_factory.mktemp("board"), need_program("ssh")
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin") or missing("the program sshd")
    if os.geteuid() == 0 and not Path("/run/sshd").is_dir():
        missing("the folder /run/sshd, which sshd wants of root")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (remote := folder / "remote").mkdir()
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nPidFile none\n"
        f"StrictModes no\nPasswordAuthentication no\nUsePAM yes\nSetEnv TMPDIR={remote} HOME={folder}\nLogLevel INFO\n"
        'KexAlgorithms curve25519-sha256\nForceCommand echo a greeting; eval "$SSH_ORIGINAL_COMMAND"\n'
    )
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "ssh_config").write_text(
        f"IdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\n"
        f"UserKnownHostsFile {folder}/known\nBatchMode yes\n"
    )
    (folder / "ssh").write_text(f'#!/bin/sh\nexec {shlex.join([ssh, "-F", f"{folder}/ssh_config"])} "$@"\n')
    (folder / "ssh").chmod(0o755)
    command = [sshd, "-D", "-f", folder / "sshd_config", "-E", folder / "log"]
    with subprocess.Popen(command) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        try:
            while "listening" not in ((folder / "log").read_text() if (folder / "log").exists() else ""):
                with pytest.raises(subprocess.TimeoutExpired):
                    server.wait(0.05)
            yield f"ssh://127.0.0.1:{port}", remote
        finally:
            server.terminate()


def test_a_build_runs_there_and_leaves_nothing_behind(board, built):
    address, files = board
    model = nk.load(built("host"), threads=2, on=address)
    assert_right(model)
    assert not model.is_emulated and any(files.iterdir())
    del model
    gc.collect()
    assert not any(files.iterdir())


def test_bench_builds_for_that_machine_and_times_there(board):
    result = nk.bench(small_network(), seconds=0.05, layers=True, on=board[0])
    assert board[0] in result.cpu and not result.is_emulated
    assert result["default"].median > 0 and result["default"].kernels


def test_tune_measures_there(board, tmp_path):
    weights = normal(32, 32, 1, 1)
    net, _ = network(lambda x: nk.conv(x, weights), normal(1, 32, 8, 8))
    result = nk.tune(net, 0.1, tmp_path, on=board[0])
    assert result.default_seconds > 0 and (tmp_path / "manifest.json").exists()
    with pytest.raises(nk.NetkilnError, match="cannot be compared"):
        nk.bench(tmp_path, against=["onnxruntime"], on=board[0])


def test_the_wrong_machine_and_a_refused_login_are_explained(board, built):
    address, files = board
    with pytest.raises(nk.RunError, match=r"stopped on ssh://.*server"):
        nk.load(built("armv7-linux"), on=address)
    with pytest.raises(nk.RunError, match="Permission denied"):
        nk.load(built("host"), on=address.replace("//", "//nobody@"))
    with pytest.raises(nk.RunError, match="give ssh://HOST"):
        nk.load(built("host"), on="board")
    assert not any(files.iterdir())
