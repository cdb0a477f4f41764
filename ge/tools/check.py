"""`ge check`."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ge.errors import plain, quote
from ge.tools import options
from ge.tools.shape_syntax import parse_shapes
from ge.tools.text import counted

if TYPE_CHECKING:
    from ge.model.ge_model import GeModel
    from ge.tools.options import Subparsers

FOUND_FAULTS = 1


def add_command(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("check", help="look for races, deadlocks and bad addresses")
    options.add_model(parser, "a .om file, or a model to compile")
    options.add_input_shapes(
        parser, 'check at these shapes, as in "ids:1,128;mask:1,128" (default: at several)'
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from ge.verifier import verify

    shapes = parse_shapes(args.input_shapes)
    if options.is_compiled(args.model):
        from ge.loader.host_program import read_host_program
        from ge.model import om
        from ge.session.arguments import as_path

        model = om.load(as_path(args.model, "the path"))
        if model.is_host_program:
            read_host_program(model)  # which refuses a malformed one
        report = verify(model, shapes)
    else:
        from ge.rt import open_driver
        from ge.session.building import build, device_options

        model = build(args.model.source, shapes, device_options(open_driver("cpu"), threads=None))
        report = verify(model)
    print(f"{quote(args.model)}: {_summary(model)}")
    for dims in filter(None, report.checked):
        print(f"checked at {_listed(dims)}")
    for finding in report.findings:
        print(f"{finding} (at {_listed(finding.dims)})" if finding.dims else finding)
    print(counted(len(report.findings), "finding") if report.findings else "no findings")
    return FOUND_FAULTS if report.findings else 0


def _summary(model: GeModel) -> str:
    if model.is_host_program or model.segments:
        tasks = sum(len(segment.tasks) for segment in model.segments)
        return f"{counted(tasks, 'task')} in {counted(len(model.segments), 'segment')}"
    streams = len({task.stream_id for task in model.tasks})
    return f"{counted(len(model.tasks), 'task')} on {counted(streams, 'stream')}"


def _listed(dims: Mapping[str, int]) -> str:
    return ", ".join(f"{plain(name)}={value}" for name, value in sorted(dims.items()))
