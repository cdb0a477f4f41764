"""Changes that get past a format's checksums and framing, to the code behind them."""

import re
import struct
from contextlib import suppress

from google.protobuf.message import DecodeError

from ge.errors import GeError
from ge.model.om import container
from ge.model.om.container import Partition
from ge.model.om.schema import ModelDef, ModelTaskDef
from ge_native.crc32c import crc32c
from tests.vendor import support as vendor

NUMBERS = [0, 1, 2, 3, 4, 7, 13, 64, 255, 4096, -1, -2, 2**31 - 1, 2**32 - 1, 2**40, 2**63 - 1]
WORDS = [
    "",
    "\0",
    "-1",
    "0",
    "1e999",
    "nan",
    "9" * 5000,
    "é",
    "²",
    '"',
    "{",
    "}",
    ":",
    ";",
    "~",
    "#",
]


def mutate_bytes(data, rng):
    at, length = rng.randrange(len(data) + 1), rng.choice([1, 1, 1, 4, 8, 50])
    number = struct.pack("<q", rng.choice(NUMBERS))[:length]
    other = data[rng.randrange(len(data) + 1) :][:length]
    new = rng.choice([rng.randbytes(length), number, other, b"", data[at : at + length] * 2])
    return data[:at] + new + data[at + length :]


def mutate_text(data, rng):
    """Drop, repeat or replace a few tokens."""
    tokens = re.findall(r"\s+|[\w.-]+|.", data.decode(errors="replace"), re.DOTALL) or [""]
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(tokens))
        choices = [rng.choice(WORDS), rng.choice(tokens), tokens[at] * 2, ""]
        is_number = tokens[at].lstrip("-").isdigit()
        tokens[at] = rng.choice(choices + [str(rng.choice(NUMBERS))] * (8 if is_number else 1))
    return "".join(tokens).encode()


def _fields(message, found):
    for descriptor, value in message.ListFields():
        found.append((message, descriptor))
        if descriptor.message_type:
            for child in value if hasattr(value, "append") else [value]:
                _fields(child, found)
    found += ((message, f) for f in message.DESCRIPTOR.fields if f.default_value == 0)
    return found


def _other(value, like, rng):
    """Another value of the same type. `like` is one from elsewhere in the message."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return rng.choice([rng.choice(NUMBERS), value + rng.choice([-1, 1, 64]), value * 2, like])
    if isinstance(value, float):
        return rng.choice([0.0, -1.0, 1e38, float("inf"), float("nan")])
    if isinstance(value, bytes):
        return rng.choice([like, mutate_bytes(value, rng)])
    return rng.choice([like, like, mutate_text(value.encode(), rng).decode()])


def mutate_message(kind, data, rng):
    """Change a few fields of a serialised message."""
    try:
        root = kind.FromString(data)
    except DecodeError:
        return mutate_bytes(data, rng)
    fields = _fields(root, [])
    for message, field in rng.choices(fields, k=rng.randint(1, 3)) if fields else ():
        value = getattr(message, field.name)
        like = getattr(rng.choice([m for m, f in fields if f is field]), field.name)
        with suppress(ValueError, IndexError):  # a number out of the field's range; an empty list
            if hasattr(value, "append"):
                at, action = rng.randrange(len(value)), rng.randrange(4)
                if action == 0:
                    del value[at]
                elif action == 1 or field.message_type:
                    value.insert(at, rng.choice(like))
                else:
                    value[at] = _other(value[at], rng.choice(like), rng)
            elif not field.message_type:
                setattr(message, field.name, _other(value, like, rng))
            elif rng.randrange(2):
                value.ParseFromString(like.SerializeToString())
            else:
                message.ClearField(field.name)
    return root.SerializeToString()


def mutate_air(data, rng):
    """Parsing and saving it again moves the checksum, which then no longer applies."""
    return mutate_message(ModelDef, data, rng) if rng.randrange(8) else mutate_bytes(data, rng)


def _mutate_partitions(models, rng):
    parts = rng.choice(models)
    kind = rng.choice([k for k in (0, 0, 0, 0, 2, 2, 1, 3) if k in parts])
    messages = {Partition.MODEL_DEF: ModelDef, Partition.TASK_INFO: ModelTaskDef}
    if kind in messages and rng.randrange(10):
        parts[kind] = mutate_message(messages[kind], parts[kind], rng)
    else:
        parts[kind] = mutate_bytes(parts[kind], rng)


def mutate_om(data, rng):
    """One of our files, changed, with all three checksums right."""
    with suppress(GeError, struct.error, KeyError, ValueError):
        if rng.randrange(20):
            unpacked = container.unpack(memoryview(data), verify_weights=False)
            models = [{kind: bytes(part) for kind, part in parts.items()} for parts in unpacked]
            _mutate_partitions(models, rng)
            models[0][Partition.MODEL_INOUT_INFO] = b""
            views = [{kind: memoryview(part) for kind, part in m.items()} for m in models]
            return b"".join(container.pack("", views))
    header = bytearray(mutate_bytes(data[:400], rng).ljust(400))
    header[12:16] = bytes(4)
    header[12:16] = struct.pack("<I", crc32c(header[:256]))
    return bytes(header) + data[400:]


def mutate_vendor_om(data, rng):
    is_wide = any(data[184:192])
    with suppress(GeError):
        if rng.randrange(10):
            body = data[256:]
            tables = container.read_tables(memoryview(body), 1, is_wide=is_wide)
            models = [{kind: body[span] for kind, span in table.items()} for table in tables]
            _mutate_partitions(models, rng)
            return vendor.container("C" if is_wide else rng.choice("AB"), *models)
    return mutate_bytes(data[:320], rng) + data[320:]
