"""`python -m tests.fuzz TARGET [libFuzzer's arguments]`, such as `om -max_total_time=60`.

It needs `pip install atheris`. An input that fails is written to the current folder; passing that
file as an argument repeats the failure.
"""

import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["ge"]):
    import ge.session.building  # noqa: F401
    from ge.model.om import vendor_file  # noqa: F401
    from tests.fuzz.targets import TARGETS, attempt, small_device


def main(name="", *arguments):
    if name not in TARGETS:
        sys.exit(f"name one of the targets: {', '.join(TARGETS)}")
    target = TARGETS[name]

    def mutate(data, most, seed):
        rng = random.Random(seed)
        return (target.mutate(data, rng) if rng.randrange(8) else atheris.Mutate(data, most))[:most]

    with tempfile.TemporaryDirectory() as scratch, small_device():
        (corpus := Path(scratch, "corpus")).mkdir()
        for index, seed in enumerate(seeds := target.seeds()):
            (corpus / str(index)).write_bytes(seed)
        flags = [f"-max_len={2 * max(map(len, seeds)) + 8192}", "-timeout=20", "-len_control=0"]
        inputs = [] if any(not x.startswith("-") for x in arguments) else [str(corpus)]
        atheris.Setup(
            [sys.argv[0], *flags, *arguments, *inputs],
            lambda data: attempt(target, data, Path(scratch)) and None,
            custom_mutator=mutate,
        )
        atheris.Fuzz()


main(*sys.argv[1:])
