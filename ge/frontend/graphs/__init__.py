"""Graphs that users build by hand or keep in `.air` files.

They are held in GraphEngine's own terms: its op types, ports and attributes. One table of
converters maps those onto the IR. It runs on each node as the node is made, to find its types and
its mistakes, and on the whole graph when that is compiled, which leaves the graph as it was.
"""

from ge.frontend.graphs import ops
from ge.frontend.graphs.graph import Graph
from ge.frontend.graphs.inputs import lower
from ge.frontend.graphs.nodes import Node, Tensor

__all__ = ["Graph", "Node", "Tensor", "lower", "ops"]
