"""What users decide about passes: their own, those that are off, and dumps."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TypeVar

from ge.engines.cpu import ENGINE
from ge.errors import ArgumentError, quote
from ge.passes import Pass, PassOptions
from ge.passes.dump import Dumper
from ge.passes.views import GraphView, run_user_pass
from ge.session.arguments import as_path

UserPass = TypeVar("UserPass", bound=Callable[[GraphView], object])

_OF_CUDA = ("merge_projections", "store_as_float16", "align_channels", "fuse_moves")
_BUILT_IN = tuple(dict.fromkeys((*(name for name, _ in ENGINE.pipeline), *_OF_CUDA)))
_registered: dict[str, Pass] = {}


def register_pass(function: UserPass, *, name: str | None = None) -> UserPass:
    """Run `function(graph)` at the start of every later compile. It may be used as a decorator.

    The name defaults to the function's. Registering a name again replaces that pass.
    """
    if not callable(function):
        raise ArgumentError(f"a pass must be callable, but is of type {type(function).__name__}")
    name = getattr(function, "__name__", None) if name is None else name
    if not isinstance(name, str) or not name.isidentifier():
        raise ArgumentError(f"{name!r} cannot name a pass", remedy="pass an identifier as name=")
    if name in _BUILT_IN:
        raise ArgumentError(f"{quote(name)} is a built-in pass", remedy="pass another name=")
    _registered[name] = Pass(name, partial(run_user_pass, name, function))
    return function


def unregister_pass(name: str) -> None:
    if not isinstance(name, str) or _registered.pop(name, None) is None:
        raise ArgumentError(f"no pass is registered as {name!r}")


def from_keywords(
    disabled_passes: Iterable[str] = (), dump_graphs: str | os.PathLike[str] | None = None
) -> PassOptions:
    if isinstance(disabled_passes, str):
        disabled_passes = [disabled_passes]
    if not isinstance(disabled_passes, Iterable):
        raise ArgumentError("disabled_passes must be a list of names")
    custom, disabled = tuple(_registered.copy().values()), list(disabled_passes)
    known = [*(name for name, _ in custom), *_BUILT_IN]
    for name in disabled:
        if not isinstance(name, str) or name not in known:
            raise ArgumentError(f"there is no pass {quote(name)}", remedy=f"use {', '.join(known)}")
    dumper = None if dump_graphs is None else Dumper(as_path(dump_graphs, "the dump folder"))
    return PassOptions(custom, frozenset(disabled), dumper)


def from_session(options: Mapping[str, str]) -> PassOptions:
    names = (name.strip() for name in options.get("ge.disabledPasses", "").split(","))
    return from_keywords(filter(None, names), options.get("ge.dumpGraphPath") or None)
