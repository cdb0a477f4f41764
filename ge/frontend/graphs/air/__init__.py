"""The `.air` file: a graph as GraphEngine's serialised ModelDef, with its constants inline."""

from __future__ import annotations

import os

from google.protobuf.message import Error as ProtobufError

from ge import files, limits
from ge.errors import ModelError
from ge.frontend.graphs.air.reader import read_graph
from ge.frontend.graphs.air.writer import describe_graph
from ge.frontend.graphs.graph import Graph
from ge.model import graph_files
from ge.model.ge_model import GeModel
from ge.model.heap import collection_paused
from ge.model.om.container import MALFORMED
from ge.model.om.model_def import write_model_def


def save(graph: Graph, path: files.Path) -> None:
    name = files.file_name(path)
    too_large = "keep its largest constants in FileConstant files beside it"
    try:
        with collection_paused():
            graphs = describe_graph(graph, _folder_of(name))
            attrs = {graph_files.VERSION_KEY: graph_files.FORMAT_VERSION}
            pieces = graph_files.sealed(write_model_def(GeModel(graph.name, graphs, attrs=attrs)))
    except ProtobufError as error:
        raise ModelError(f"the graph cannot be saved: {error}", remedy=too_large) from error
    except MALFORMED as error:
        raise ModelError(f"the graph cannot be saved: {error}") from error
    if sum(map(len, pieces)) > limits.MESSAGE_BYTES.most:
        raise ModelError("the graph takes more than protobuf's limit of 2 GiB", remedy=too_large)
    files.write_atomically(name, pieces)


def load(path: files.Path) -> Graph:
    with graph_files.opened(path) as message:
        return read_graph(message, _folder_of(files.file_name(path)))


def _folder_of(name: str) -> str:
    return os.path.dirname(os.path.realpath(name))
