"""A folder shaped like the vendor's toolkit, and the variables that lead builds and scripts to it.

It holds only links and scripts. It lies in the user's cache, since the install may be read-only.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import platform
import shlex
import stat
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from ge.errors import FileError, quote
from ge.rt import config

_COMPAT = Path(__file__).resolve().parent
_PACKAGES = _COMPAT.parent.parent  # the folder that holds ge
_MACHINE = platform.machine()
_HOME = "ascend-toolkit/latest"
# Releases of the toolkit have kept the same files under each of these names.
_COMPONENTS = ("runtime", "acllib", "fwkacllib", "compiler", "atc")
_PLATFORMS = (f"{_MACHINE}-linux", *["arm64-linux"] * (_MACHINE == "aarch64"))
_LIBRARY_FOLDERS = ("lib64", "lib64/stub", f"lib64/stub/{_MACHINE}", "devlib", f"devlib/{_MACHINE}")
_HOME_VARIABLES = (
    "ASCEND_HOME_PATH",
    "ASCEND_TOOLKIT_HOME",
    "ASCEND_AICPU_PATH",
    "DDK_PATH",
    "INSTALL_DIR",
)
_SEARCH_PATHS = {
    "PATH": "bin",
    "LD_LIBRARY_PATH": "lib64",
    "PYTHONPATH": "python/site-packages",
    # These serve builds that name no folder, or only the one where the vendor installs.
    "CPATH": "include",
    "LIBRARY_PATH": "lib64",
    "CMAKE_PREFIX_PATH": "",
    "CMAKE_LIBRARY_PATH": "lib64",
}


def environment(current: Mapping[str, str]) -> dict[str, str]:
    """The variables to set on top of the `current` ones. It makes or mends the folder first."""
    home = _install(current) / _HOME
    variables = dict.fromkeys(_HOME_VARIABLES, str(home))
    variables["ASCEND_OPP_PATH"] = str(home / "opp")
    variables["NPU_HOST_LIB"] = str(home / "runtime/lib64/stub")
    variables["CPU_ARCH"] = _MACHINE
    for name, folder in _SEARCH_PATHS.items():
        own = str(home / folder)
        others = current.get(name) or (os.defpath if name == "PATH" else "")
        kept = [entry for entry in others.split(os.pathsep) if others and entry != own]
        variables[name] = os.pathsep.join([own, *kept])
    return variables


def _python(module: str) -> str:
    """A command that runs a module of this very GE, be it installed or only checked out."""
    code = (
        f"import runpy, sys; home = {str(_PACKAGES)!a}; "
        "home in sys.path or sys.path.insert(0, home); "
        f"runpy.run_module({module!a}, run_name='__main__')"
    )
    return shlex.join([sys.executable, "-P", "-c", code])


def _contents() -> dict[str, Path | str]:
    """Each entry of the toolkit's home: a link's target, or a script."""
    set_env = f'eval "$({_python("ge")} env)"\n'
    contents: dict[str, Path | str] = {
        "include": config.include_dir(),
        "bin/atc": f'#!/bin/sh\nexec {_python("ge.compat.atc")} "$@"\n',
        **dict.fromkeys(("set_env.sh", "../set_env.sh", "bin/setenv.bash"), set_env),
    }
    for library in sorted(config.library_path().parent.glob("lib*.so")):
        contents |= {f"{folder}/{library.name}": library for folder in _LIBRARY_FOLDERS}
    for marker in sorted(_COMPAT.glob("packages/*/__init__.py")):
        contents[f"python/site-packages/{marker.parent.name}"] = marker.parent
    nested = [f"{outer}/{inner}" for outer in _PLATFORMS for inner in _COMPONENTS]
    for folder in (*_COMPONENTS, *_PLATFORMS, *nested):
        top = Path(*[".."] * len(Path(folder).parts))
        contents |= {f"{folder}/{n}": top / n for n in ("bin", "devlib", "include", "lib64")}
    contents["pyACL/python"] = Path("../python")
    return contents


def _caches(current: Mapping[str, str]) -> Iterator[Path]:
    for cache in current.get("XDG_CACHE_HOME", ""), os.path.join(current.get("HOME", ""), ".cache"):
        if os.path.isabs(cache):
            yield Path(cache, "ge")
    with contextlib.suppress(FileNotFoundError):  # if no folder is writable
        yield Path(tempfile.gettempdir(), f"ge-{os.getuid()}")


def _install(current: Mapping[str, str]) -> Path:
    """Build files seldom quote a path, so a cache whose name needs quotes is the last choice."""
    identity = os.fsencode(f"{_PACKAGES}\0{sys.executable}")
    name = f"toolkit-{hashlib.sha256(identity).hexdigest()[:12]}"
    problems = []
    for cache in sorted(_caches(current), key=lambda path: shlex.quote(str(path)) != str(path)):
        try:
            _claim(cache)
            for entry, content in _contents().items():
                _place(Path(os.path.normpath(cache / name / _HOME / entry)), content)
            (cache / name / _HOME / "opp").mkdir(exist_ok=True)
            return cache / name
        except OSError as error:
            problems.append(f"{quote(cache)}: {error.strerror or error}")
    raise FileError(
        f"the toolkit folder cannot be made: {'; '.join(problems)}",
        remedy="set XDG_CACHE_HOME to a folder of your own",
    )


def _claim(cache: Path) -> None:
    """Programs will run what is in it, so no other user may be able to change it."""
    if os.pathsep in str(cache):
        raise OSError(f"a search path cannot hold a name with {os.pathsep!r}")
    cache.mkdir(0o755, parents=True, exist_ok=True)
    for status in cache.lstat(), cache.stat():
        if status.st_uid != os.getuid():
            raise OSError("it belongs to another user")
    if status.st_mode & stat.S_IWOTH:
        raise OSError("other users can write to it")


def _place(path: Path, content: Path | str) -> None:
    """What is right already stays, and the rest is replaced in one step: others may be using it."""
    with contextlib.suppress(OSError):
        if content == (path.readlink() if isinstance(content, Path) else _text_of(path)):
            return
    path.parent.mkdir(0o755, parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}")
    try:
        if isinstance(content, Path):
            draft.symlink_to(content)
        else:
            draft.write_bytes(os.fsencode(content))
            draft.chmod(0o755)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _text_of(path: Path) -> str:
    return os.fsdecode(path.read_bytes())
