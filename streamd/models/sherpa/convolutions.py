"""Writes an encoder's depthwise convolutions in two dimensions, for the CPU.

ONNX Runtime runs a one-dimensional one as a tiny matrix product for each channel of each stream, and has a
vector kernel only for two dimensions. The weights and the sums are the same.
"""

from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from streamd.models.blobs import identity
from streamd.models.sherpa.layout import read_graph
from streamd.runtime.cache import built_folder, fingerprint
from streamd.runtime.graph import ints

VERSION = 1
_AXIS = "streamd_height_axis"
_AXES_AS_INPUT = 13  # the opset from which Squeeze takes them so


def with_planar_convolutions(encoder: Path, cache: Path) -> Path:
    """A cached copy, or `encoder` itself if it has none to rewrite or keeps its weights in another file."""

    def build(draft: Path) -> None:
        model = read_graph(encoder)
        opset = max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
        inline = not any(each.external_data for each in model.graph.initializer)
        if inline and opset >= _AXES_AS_INPUT and _rewrite(model.graph):
            onnx.save(model, draft / "encoder.onnx")

    key = fingerprint(VERSION, identity(encoder))
    copy = built_folder(cache / f"transducer-{key}", build) / "encoder.onnx"
    return copy if copy.exists() else encoder


def _rewrite(graph: onnx.GraphProto) -> bool:
    depthwise, nodes = {each.name for each in graph.initializer if each.dims[1:-1] == [1]}, []
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in depthwise:
            depthwise.add(node.output[0])
        if node.op_type != "Conv" or node.input[1] not in depthwise:
            nodes.append(node)
            continue
        for each in node.attribute:
            if each.name == "pads":
                each.ints[:] = [0, each.ints[0], 0, each.ints[1]]
            elif each.ints:
                each.ints.insert(0, 1)
        result, node.output[0] = node.output[0], f"{node.output[0]}_planar"
        for index, operand in enumerate(node.input[:2]):
            node.input[index] = f"{result}_operand{index}"
            nodes.append(helper.make_node("Unsqueeze", [operand, _AXIS], [node.input[index]]))
        nodes += [node, helper.make_node("Squeeze", [node.output[0], _AXIS], [result])]
    if len(nodes) == len(graph.node):
        return False
    rewritten = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(rewritten.node)
    graph.initializer.append(numpy_helper.from_array(ints(2), _AXIS))
    return True
