"""`python -m ais_bench`: runs a model on files or on made-up data, and reports its speed."""

from __future__ import annotations

import argparse
import math
import os
import sys
import time
from collections.abc import Iterator, Sequence

import numpy as np

from ge.compat.atc.syntax import parse_numbers
from ge.errors import ArgumentError, GeError, quote

from . import data
from .diagnostics import Diagnostics
from .interface import InferSession, MemorySummary
from .summary import Summary

BAD_INPUT, INTERRUPTED = 2, 130

_SWITCHES = {
    "debug": "print the inputs and outputs, and the time of each run",
    "display_all_summary": "also report the time of copies",
    "auto_set_dymshape_mode": "take each run's shapes from its .npy files",
    "auto_set_dymdims_mode": "take each run's gear from its .npy files",
    "profiler": "write a trace and a table of ops to OUTPUT/profiler",
    "dump": "write the tensors inside the model to OUTPUT/dump",
    "dump_npy": "dumps are always .npy files",
}
_WITHOUT_EFFECT = (
    *("run_mode", "pipeline", "threads", "infer_queue_count"),
    *("profiler_rename", "divide_input", "npu_id"),
)


def _truth(text: str) -> bool:
    if text.lower() not in ("1", "true", "t", "yes", "y", "0", "false", "f", "no", "n"):
        raise argparse.ArgumentTypeError(f"{quote(text)} is not 1, 0, true or false")
    return text.lower()[0] in "1ty"


def _count(text: str) -> int:
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"{quote(text)} is not one whole number")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ais_bench", description="Run and time a .om model.")
    add = parser.add_argument
    add("--model", "-m", required=True, help="the .om file")
    add("--input", "-i", help=".bin or .npy files, or one folder for each input, with commas")
    add("--pure_data_type", choices=("zero", "random"), default="zero", help="without --input")
    add("--output", "-o", help="the folder for results")
    add("--output_dirname", help="its subfolder, in place of the date and time")
    add("--outfmt", type=str.upper, choices=("BIN", "NPY", "TXT"), default="BIN")
    add("--output_batchsize_axis", type=int, default=0, help="where a batch's results are split")
    add("--device", "-d", type=_count, default=0)
    add("--loop", "-l", type=_count, default=1, help="runs for each input")
    add("--warmup_count", type=_count, default=1)
    add("--batchsize", type=_count, help="for the throughput; by default the first input's")
    add("--dymBatch", type=_count, help="the batch gear")
    add("--dymHW", help="the image gear, as in 300,500")
    add("--dymDims", help="the gear's shapes, as in a:1,8;b:1,8")
    add("--dymShape", help="the shapes for a model with ranges, as in a:1,8;b:1,8")
    add("--outputSize", default="", help="the bytes to set aside for each output, with commas")
    add("--acl_json_path", help="an acl.json that asks for a dump or a profile")
    for name, meaning in _SWITCHES.items():
        add(f"--{name}", type=_truth, default=False, metavar="0|1", help=meaning)
    for name in _WITHOUT_EFFECT:
        add(f"--{name}", help="has no effect")
    return parser


def main(arguments: Sequence[str]) -> int:
    args = _parser().parse_args([argument.rstrip("\r") for argument in arguments])
    if idle := [f"--{name}" for name in _WITHOUT_EFFECT if getattr(args, name) is not None]:
        print(f"[WARNING] no effect here: {', '.join(idle)}", file=sys.stderr)
    try:
        _Benchmark(args).run(["ais_bench", *arguments])
        InferSession.finalize()
    except (GeError, OSError) as error:
        print(f"[ERROR] {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


class _Benchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self._summary = args, Summary()
        self._diagnostics = Diagnostics(args)
        self._folder = None
        if args.output:
            name = args.output_dirname or time.strftime("%Y_%m_%d-%H_%M_%S")
            self._folder = os.path.normpath(os.path.join(args.output, name))
        owner = InferSession(args.device, args.model, debug=args.debug, loop=args.loop)
        self._session, self._names = owner.session, owner.outputs_names
        print(f"[INFO] load model {args.model} success")
        self._follows_files = args.auto_set_dymshape_mode or args.auto_set_dymdims_mode
        self._set_shape()

    def _set_shape(self) -> None:
        args, session = self._args, self._session
        session.set_custom_outsize(parse_numbers(args.outputSize))
        if args.dymBatch:
            session.set_dynamic_batchsize(args.dymBatch)
        elif args.dymHW:
            if len(size := parse_numbers(args.dymHW)) != 2:
                raise ArgumentError(f"--dymHW is {quote(args.dymHW)}, not a height and a width")
            session.set_dynamic_hw(*size)
        elif args.dymDims:
            session.set_dynamic_dims(args.dymDims)
        elif args.dymShape:
            session.set_dynamic_shape(args.dymShape)
        elif not self._follows_files:
            session.input_shapes()  # a dynamic model is refused before any file is read
        elif not args.input:
            raise ArgumentError("shapes can be set from files only with --input")

    def _batches(self) -> Iterator[tuple[list[data.Array], list[data.Sample], int]]:
        """The feeds of each run, the samples in them, and how many they have room for."""
        args, session, descs = self._args, self._session, self._session.get_inputs()
        if not args.input:
            yield [data.made_up(desc, args.pure_data_type) for desc in descs], [], 1
            return
        samples = data.find_samples(args.input, len(descs))
        if not self._follows_files:
            count = data.samples_per_run(samples[0], descs)
            for start in range(0, len(samples), count):
                batch = samples[start : start + count]
                yield data.read_batch(batch, count, descs), batch, count
            return
        for sample in samples:
            for path in (path for path in sample if path.suffix.lower() != ".npy"):
                raise ArgumentError(f"{quote(path)} holds no shape, since it is not a .npy file")
            feeds = list(map(data.read_array, sample))
            is_geared = args.auto_set_dymdims_mode
            choose = session.set_dynamic_dims if is_geared else session.set_dynamic_shape
            choose([feed.shape for feed in feeds])
            yield feeds, [sample], 1

    def run(self, command: Sequence[str]) -> None:
        args, session, summary, sizes = self._args, self._session, self._summary, []
        if self._folder:
            os.makedirs(self._folder, exist_ok=True)
            print(f"[INFO] output path:{self._folder}")
        for index, (feeds, samples, count) in enumerate(self._batches()):
            if not index:
                self._warm_up(feeds)
            outputs = session.run(self._names, feeds)
            for output in outputs:
                output.to_host()
            if self._folder:
                self._save(list(map(np.asarray, outputs)), samples, count)
            shapes = session.input_shapes()
            sizes.append(math.prod(shapes[0][:1]) if shapes else 1)
            self._diagnostics.observe(index, feeds, shapes)
        summary.add_args(command)
        summary.npu_compute_time_list = session.summary().exec_time_list
        summary.h2d_latency_list = MemorySummary.get_h2d_time_list()
        summary.d2h_latency_list = MemorySummary.get_d2h_time_list()
        batchsize = args.batchsize or sum(sizes) / len(sizes)
        summary.report(batchsize, self._folder, args.display_all_summary)

    def _warm_up(self, feeds: list[data.Array]) -> None:
        session = self._session
        if self._args.debug:
            for side, descs in ("input", session.get_inputs()), ("output", session.get_outputs()):
                print(f"{side}:")
                for index, x in enumerate(descs):
                    facts = x.name, tuple(x.shape), x.datatype.name, x.size, x.realsize
                    print(f"  #{index}  ", *facts, sep="  ")
        session.options.loop = 1
        for _ in range(self._args.warmup_count):
            session.run(self._names, feeds)
        session.options.loop = self._args.loop
        session.reset_summaryinfo()
        MemorySummary.reset()
        print(f"[INFO] warm up {self._args.warmup_count} done")

    def _save(self, outputs: list[data.Array], samples: list[data.Sample], count: int) -> None:
        axis, suffix = self._args.output_batchsize_axis, self._args.outfmt.lower()
        named = zip(outputs, self._names, strict=True)
        shares = [data.split_result(array, count, axis, name) for array, name in named]
        listing = self._summary.infodict["filesinfo"]
        for place, sample in enumerate(samples or [()]):
            stem = sample[0].stem if sample else "pure_infer_data"
            paths = [f"{self._folder}/{stem}_{index}.{suffix}" for index in range(len(outputs))]
            for path, parts in zip(paths, shares, strict=True):
                data.write_result(path, parts[place])
            listing[len(listing)] = {"infiles": list(map(str, sample)), "outfiles": paths}
