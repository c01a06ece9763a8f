import subprocess
from functools import cache

import pytest
from small_network import small_network
from support import missing, need_program

import netkiln as nk
from netkiln.targets.catalog import find_target
from netkiln.targets.platforms import this_machine
from netkiln.targets.runners.places import EMULATORS


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """The folder of the small network's build for a target."""
    return cache(lambda target, **how: nk.compile(small_network(), target, tmp_path_factory.mktemp("büilt "), **how))


@pytest.fixture
def need_emulator():
    def need(target, on=None):
        machine = find_target(target).machine
        if machine in EMULATORS and (on or machine != this_machine()) and not EMULATORS[machine].is_installed(machine):
            missing(EMULATORS[machine].packages)

    return need


@pytest.fixture
def c_program():
    """Compiles C strictly, in a build's folder."""

    def make(folder, source, *flags, name="main"):
        (folder / f"{name}.c").write_text(source)
        strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
        link = ["-L.", "-Wl,-rpath,$ORIGIN", "-lm", "-pthread", "-o", name]
        subprocess.run([need_program("cc"), *strict, f"{name}.c", *flags, *link], cwd=folder, check=True)
        return folder / name

    return make
