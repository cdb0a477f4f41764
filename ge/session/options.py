"""GraphEngine's options: strings by key, at three levels. Unknown keys are kept, with a warning."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from numbers import Integral
from typing import Any

from ge.compiler.options import CompileOptions
from ge.errors import ArgumentError, GeError, Status, quote
from ge.rt import Driver
from ge.session import pass_options
from ge.session.building import device_options

Options = Mapping[str, str]
GivenOptions = Mapping[str, str | int | os.PathLike[str]] | None

_global_options: dict[str, str] = {}


def initialize(options: GivenOptions = None) -> None:
    """Set the options that later Sessions start from. Calling it again replaces them."""
    global _global_options
    _global_options = checked(options)


def global_options() -> Options:
    return _global_options


def _stream_caps(text: str) -> list[int]:
    """The numbers in `Engine:n,...`, or nothing if that is not its form."""
    pairs = [re.fullmatch(r"\s*(\w+)\s*:\s*0*([1-9]\d{0,8})\s*", p) for p in text.split(",")]
    caps = {pair[1]: int(pair[2]) for pair in pairs if pair}
    return list(caps.values()) if len(caps) == len(pairs) else []


def _matches(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern, re.ASCII).fullmatch


_FLAG = _matches("0|1|true|false"), "0 or 1"
_RULES: dict[str, tuple[Callable[[str], object], str]] = {
    "ge.graphRunMode": (_matches(r"\d{1,9}"), "0 for inference, or 1 for training"),
    "ge.runFlag": _FLAG,
    "ge.enableSingleStream": _FLAG,
    "ge.exec.disableReuseMemory": _FLAG,
    "ge.exec.variable_acc": (_matches("0|1|true|false|default"), "0, 1 or default"),
    "ge.streamMaxParallelNum": (_stream_caps, "Engine:n,... with n at least 1, each engine once"),
    "ge.streamNum": (_matches(r"-?0*[1-9]\d{0,8}"), "a number other than 0"),
    "ge.perfLevel": (_matches("-1|3|4"), "-1, 3 or 4"),
    "ge.fpCeilingMode": (_matches("[012]"), "0, 1 or 2"),
    "ge.exec.dynamicGraphExecuteMode": (
        _matches("dynamic_execute|lazy_recompile"),
        "dynamic_execute or lazy_recompile",
    ),
}
_PARSED_BY_THE_BUILD = (
    *("ge.inputShape", "ge.dynamicDims", "ge.dynamicBatchSize", "ge.dynamicImageSize"),
    *("ge.exec.dataInputsShapeRange", "ge.disabledPasses", "ge.dumpGraphPath"),
)


def checked(options: GivenOptions) -> dict[str, str]:
    """A copy with text for every value. An empty value is as good as none."""
    if not isinstance(options, Mapping | None):
        raise _invalid(f"the options are a {type(options).__name__}", "pass a dict of strings")
    texts = {}
    for key, value in (options or {}).items():
        if not isinstance(key, str) or not isinstance(value, str | Integral | os.PathLike):
            raise _invalid(f"the option {quote(key)} is {value!r}", "use strings or integers")
        texts[key] = text = str(int(value)) if isinstance(value, Integral) else os.fsdecode(value)
        if key in _RULES and text and not _RULES[key][0](text):
            raise _invalid(f"the option {quote(key)} is {quote(text)}", f"use {_RULES[key][1]}")
    try:
        pass_options.from_session({"ge.disabledPasses": texts.get("ge.disabledPasses", "")})
    except GeError as error:
        raise _invalid(error.cause, error.remedy) from None
    if unknown := sorted(texts.keys() - _RULES.keys() - set(_PARSED_BY_THE_BUILD)):
        _warn_once(", ".join(map(quote, unknown)))
    return texts


@lru_cache
def _warn_once(keys: str) -> None:
    logging.getLogger("ge").warning("GE ignores these options: %s", keys)


def _invalid(cause: str, remedy: str) -> ArgumentError:
    return ArgumentError(cause, status=Status.GE_GRAPH_OPTIONS_INVALID, remedy=remedy)


def flag(options: Options, key: str, default: bool = False) -> bool:
    text = options.get(key, "")
    return default if text in ("", "default") else text in ("1", "true")


def is_training(options: Options) -> bool:
    return int(options.get("ge.graphRunMode") or 0) >= 1


def compile_options(
    options: Options, driver: Driver, threads: int | None, **others: Any
) -> CompileOptions:
    """The device has one engine, so the largest of the engines' stream counts caps it."""
    if caps := _stream_caps(options.get("ge.streamMaxParallelNum", "")):
        threads = min(max(caps), threads or max(caps))
    return device_options(
        driver,
        threads,
        single_stream=flag(options, "ge.enableSingleStream"),
        reuse_memory=not flag(options, "ge.exec.disableReuseMemory"),
        passes=pass_options.from_session(options),
        **others,
    )
