"""Reads the `aipp_op` blocks of a configuration file, which is protobuf text.

Protobuf's tokenizer does the reading rather than its parser, since files from different toolkit
releases name different fields, and people write `0.0` for an integer or quote an enum.
"""

from __future__ import annotations

import math
import re
import unicodedata
from dataclasses import dataclass, field
from difflib import get_close_matches

from google.protobuf import text_format

from ge.errors import ArgumentError, GeError, ModelError, UnsupportedError, plain, quote
from ge.files import Path, file_name, read_text

# The bytes of a pixel in the stored image. NV12 has half as many rows again for its colours.
SOURCE_CHANNELS = {"YUV420SP_U8": 1, "XRGB8888_U8": 4, "RGB888_U8": 3, "YUV400_U8": 1}
MATRIX = [f"matrix_r{row}c{column}" for row in range(3) for column in range(3)]
PADDINGS = [f"{side}_padding_size" for side in ("top", "bottom", "left", "right")]
_MAX_SIZE = 1 << 31

_WORDS = ["aipp_mode", "input_format", "related_input_name"]
# The documented use of XRGB8888_U8 sets ax_swap_switch, to drop the first byte as GE always does.
_SWITCHES = ["crop", "padding", "csc_switch", "rbuv_swap_switch", "ax_swap_switch"]
_SIZES = [
    *("related_input_rank", "max_src_image_size", *PADDINGS),
    *(f"{name}_{x}" for name in ("src_image_size", "load_start_pos", "crop_size") for x in "wh"),
]
_NUMBERS = [
    *("padding_value", *MATRIX),
    *(f"{end}_bias_{channel}" for end in ("input", "output") for channel in range(3)),
    *(f"{name}_chn_{channel}" for name in ("mean", "min", "var_reci") for channel in range(4)),
]
_FIELDS = [*_WORDS, *_SWITCHES, *_SIZES, *_NUMBERS]
# Templates fill these in, though they only serve a feature that is refused, or a card's own layout.
_IDLE = ("resize_output_w", "resize_output_h", "raw_rgbir_to_f16_n", "cpadding_value")

# What a card uses for a YUV source when a file gives no matrix: narrow-range BT.601 to BGR.
_DEFAULT_MATRIX = dict(zip(MATRIX, (298, 516, 0, 298, -100, -208, 298, 0, 409), strict=True))
_DEFAULT_BIASES = {"input_bias_0": 16, "input_bias_1": 128, "input_bias_2": 128}


@dataclass
class AippConfig:
    """One `aipp_op` block. A field that it leaves out is 0, unless a default is given here."""

    where: str
    words: dict[str, str] = field(default_factory=dict)
    values: dict[str, float] = field(default_factory=dict)
    repeated: list[str] = field(default_factory=list)  # fields whose later values were passed over

    @property
    def source(self) -> str:
        return self.words.get("input_format", "")

    def switch(self, name: str) -> bool:
        return bool(self.values.get(name))

    def size(self, name: str) -> int:
        return int(self.values.get(name, 0))

    def by_channel(self, prefix: str, count: int, default: float = 0) -> list[float]:
        return [self.values.get(f"{prefix}_{channel}", default) for channel in range(count)]


def read_configs(path: Path) -> list[AippConfig]:
    where = f"file {quote(file_name(path))}"
    # Normalising turns the full-width punctuation of a Chinese keyboard into ASCII.
    tokens = text_format.Tokenizer(unicodedata.normalize("NFKC", read_text(path)).splitlines())
    configs: list[AippConfig] = []
    try:
        while not tokens.AtEnd():
            tokens.Consume("aipp_op")
            configs.append(AippConfig(f"aipp_op {len(configs) + 1} in {where}"))
            _read_block(tokens, configs[-1])
            _check(configs[-1])
            _settle_colours(configs[-1])
    except text_format.ParseError as error:
        cause = re.sub(r"^\d+:\d+ : ", "", str(error))
        raise ModelError(
            plain(cause[:200]),
            where=f"line {error.GetLine()} of {where}",
            remedy="write blocks such as aipp_op { aipp_mode: static input_format: RGB888_U8 }",
        ) from None
    except GeError as error:
        raise error.at(configs[-1].where) from None
    if not configs:
        raise ModelError("it holds no aipp_op block", where=where)
    return configs


def _read_block(tokens: text_format.Tokenizer, config: AippConfig) -> None:
    tokens.TryConsume(":")
    tokens.Consume("{")
    while not tokens.TryConsume("}"):
        if tokens.AtEnd():
            raise ModelError("the file ends before the block's closing brace")
        name = tokens.ConsumeIdentifier()
        tokens.Consume(":")
        _store(config, name, _read_value(tokens))
        _skip_separator(tokens)
    _skip_separator(tokens)


def _read_value(tokens: text_format.Tokenizer) -> str:
    if tokens.token.startswith(("'", '"')):
        return tokens.ConsumeString()
    text: str = tokens.token
    tokens.NextToken()
    return text


def _skip_separator(tokens: text_format.Tokenizer) -> None:
    if not tokens.TryConsume(","):
        tokens.TryConsume(";")


def _store(config: AippConfig, name: str, text: str) -> None:
    if name in _WORDS:
        first: object = config.words.setdefault(name, text)
        value: object = text
    elif name in _FIELDS:
        value = number = _number(name, text)
        first = config.values.setdefault(name, number)
    elif name in _IDLE or re.fullmatch(r"false|0(\.0*)?", text, re.IGNORECASE):
        return  # a feature that GE lacks, such as resize, switched off
    else:
        close = get_close_matches(name, _FIELDS, 1, 0.8)
        raise UnsupportedError(
            f"the AIPP field {quote(name)} is not supported",
            remedy=f"did you mean {close[0]}?" if close else "",
        )
    if first != value:
        config.repeated.append(name)


def _number(name: str, text: str) -> float:
    try:
        if name in _SWITCHES:
            return text_format.ParseBool(text.lower())
        number = text_format.ParseFloat(text)
        is_size = number.is_integer() and 0 <= number <= _MAX_SIZE
        if is_size if name in _SIZES else math.isfinite(number):
            return number
    except ValueError:
        pass
    wanted = "true or false" if name in _SWITCHES else "a size" if name in _SIZES else "a number"
    raise ModelError(f"{name} is {quote(text)}, but must be {wanted}")


def _check(config: AippConfig) -> None:
    if (mode := config.words.get("aipp_mode", "static")) != "static":
        raise UnsupportedError(
            f"aipp_mode is {quote(mode)}, and only static AIPP is supported",
            remedy="write the settings into the file, with aipp_mode: static",
        )
    if config.source not in SOURCE_CHANNELS:
        given = quote(config.source) if config.source else "missing"
        choices = ", ".join(SOURCE_CHANNELS)
        raise UnsupportedError(f"input_format is {given}, but must be one of {choices}")


def _settle_colours(config: AippConfig) -> None:
    if not config.switch("csc_switch"):
        return
    is_yuv = config.source.startswith("YUV")
    # Files that start from the vendor's template hold both sets of biases.
    for channel in range(3):
        config.values.pop(f"{'output' if is_yuv else 'input'}_bias_{channel}", None)
    if config.values.keys().isdisjoint(MATRIX):
        if not is_yuv:
            raise ArgumentError("csc_switch is on, but matrix_r0c0 to matrix_r2c2 are missing")
        config.values = _DEFAULT_MATRIX | _DEFAULT_BIASES | config.values
