"""The machines that a library can be built for: a kind of CPU, and an operating system."""

import platform
from dataclasses import dataclass


@dataclass(frozen=True)
class Platform:
    architecture: str
    system: str
    #: What zig compiles and links for. It holds the oldest version of the system that a library loads on.
    triple: str
    #: The name of the file that a program loads, around the network's; "" where only a static library is made.
    library: str = ""
    #: What a program that links the static library adds.
    libraries: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.architecture}-{self.system}"

    @property
    def is_apple(self) -> bool:
        return self.system in ("macos", "ios")


_LINUX_LIBRARIES = ("-lm", "-pthread")

PLATFORMS = {
    place.name: place
    for place in (
        Platform("x86_64", "linux", "x86_64-linux-gnu.2.17", "lib{}.so", _LINUX_LIBRARIES),
        Platform("aarch64", "linux", "aarch64-linux-gnu.2.17", "lib{}.so", _LINUX_LIBRARIES),
        Platform("arm", "linux", "arm-linux-gnueabihf.2.17", "lib{}.so", _LINUX_LIBRARIES),
        Platform("aarch64", "android", "aarch64-linux-android.21", libraries=("-lm",)),
        Platform("aarch64", "macos", "aarch64-macos.12.0", "lib{}.dylib"),
        Platform("aarch64", "ios", "aarch64-ios.15.0"),
        Platform("x86_64", "windows", "x86_64-windows-gnu", "{}.dll"),
        Platform("wasm32", "wasm", "wasm32-wasi", "{}.wasm"),
    )
}

_SPELLINGS = {"amd64": "x86_64", "arm64": "aarch64", "armv7l": "arm", "armv8l": "arm", "darwin": "macos"}


def machine_name(architecture: str, system: str) -> str:
    """A key of PLATFORMS, if netkiln builds for it, from the words that `uname` uses."""
    return "-".join(_SPELLINGS.get(word.lower(), word.lower()) for word in (architecture, system))


def this_machine() -> str:
    return machine_name(platform.machine(), platform.system())
