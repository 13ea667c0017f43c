"""Rewriting a transformer's ONNX graph to compute in 8-bit integers.

ONNX Runtime's own dynamic quantisation takes one scale for a whole batch, so that a text's vector
depends on its batch. Here each token has its own scale, and each weight column too:

    x @ W  ~  max|x| * (round(127 x / max|x|) / 127) @ (round(W / s) * s)
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from metier.errors import MetierError
from metier.text.sentences.model_files import GRAPH_NAME

# x86 without VNNI adds pairs of byte products in 16 bits, and 2 * 255 * 64 is the largest sum that fits.
_MAX_LAYER_WEIGHT = 64
# Position and segment tables are small, and their rounding errors would affect every text.
_MIN_TABLE_ROWS = 10_000
_MAX_GRAPH_BYTES = 2_100_000_000
_MAX_INT8 = 127
_EPSILON = np.float32(1e-20)
_BATCH_SCALED_OPERATORS = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul"}


def quantize_graph(input_directory: Path, output_directory: Path, *, include_layers: bool = True) -> None:
    """Write an int8 copy of a graph, without external data.

    Args:
        input_directory: Holds the float32 model.onnx.
        output_directory: Receives the quantised model.onnx.
        include_layers: If False, only the token embedding table is quantised, and arithmetic stays float32.
    """
    model = onnx.load(input_directory / GRAPH_NAME)
    if _BATCH_SCALED_OPERATORS & {node.op_type for node in model.graph.node}:
        raise MetierError(
            "Its ONNX file is already quantised, with a scale that depends on the batch. "
            "Use the full-precision file."
        )
    _GraphRewriter(model).rewrite_graph(include_layers=include_layers)
    if sum(tensor.ByteSize() for tensor in model.graph.initializer) > _MAX_GRAPH_BYTES:
        raise MetierError("Its prepared weights take more than 2 GB, the limit. Choose a smaller model.")
    output_directory.mkdir(parents=True, exist_ok=True)
    onnx.save(model, output_directory / GRAPH_NAME)


def _quantize_weights(weights: np.ndarray, *, axis: int, max_value: int) -> tuple[np.ndarray, np.ndarray]:
    """Return int8 values within ±`max_value`, and the scales along `axis` that restore `weights`."""
    scales = np.maximum(np.abs(weights).max(axis=axis, keepdims=True), _EPSILON) / max_value
    return np.rint(weights / scales).astype(np.int8), scales


class _GraphRewriter:
    """Replaces a graph's MatMul and Gather nodes, and computes each shared intermediate value once.

    The tensor names go into the encoder's fingerprint.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph = model.graph
        versions = {entry.domain: entry.version for entry in model.opset_import}
        self._axes_are_inputs = versions[""] >= 18
        if "com.microsoft" not in versions:
            model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        self._nodes: dict[str, onnx.NodeProto] = {}
        self._constants: dict[str, onnx.TensorProto] = {}

    def rewrite_graph(self, *, include_layers: bool) -> None:
        graph = self._graph
        matrices = {
            tensor.name: tensor
            for tensor in graph.initializer
            if len(tensor.dims) == 2 and tensor.data_type == onnx.TensorProto.FLOAT
        }
        for node in graph.node:
            table = matrices.get(node.input[0]) if node.op_type == "Gather" else None
            if include_layers and node.op_type == "MatMul" and node.input[1] in matrices:
                self._add_quantized_matmul(node.input[0], matrices[node.input[1]], node.output[0])
            elif (
                table
                and table.dims[0] >= _MIN_TABLE_ROWS
                and not any(attribute.i for attribute in node.attribute)
            ):
                self._add_quantized_gather(table, node.input[1], node.output[0])
            else:
                self._nodes[" ".join(node.output)] = node
        unused_names = matrices.keys() - {name for node in self._nodes.values() for name in node.input}
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name in unused_names:
                del graph.initializer[index]
        graph.initializer.extend(self._constants.values())
        original_node_count = len(graph.node)
        graph.node.extend(self._nodes.values())
        del graph.node[:original_node_count]

    def _add_quantized_matmul(self, x: str, matrix: onnx.TensorProto, output: str) -> None:
        integers, scales = _quantize_weights(
            numpy_helper.to_array(matrix), axis=0, max_value=_MAX_LAYER_WEIGHT
        )
        input_scale = self._add_constant("int8/step", np.float32(1 / _MAX_INT8))
        zero_point = self._add_constant("int8/zero", np.uint8(128))
        max_magnitude = self._add_max_magnitude(x)
        normalized = self._add_node(
            "Mul", [x, self._add_node("Reciprocal", [max_magnitude], f"{x}/inverse")], f"{x}/unit"
        )
        inputs = [
            self._add_node("QuantizeLinear", [normalized, input_scale, zero_point], f"{x}/bytes"),
            self._add_constant(f"{matrix.name}/columns", integers),
            input_scale,
            self._add_constant(f"{matrix.name}/column_scales", scales.ravel()),
            zero_point,
        ]
        product = self._add_node("MatMulIntegerToFloat", inputs, f"{output}/product", domain="com.microsoft")
        self._add_node("Mul", [product, max_magnitude], output)

    def _add_max_magnitude(self, x: str) -> str:
        """Add nodes that compute max(abs(x)) + epsilon for each token, and return the output's name."""
        magnitudes = self._add_node("Abs", [x], f"{x}/sizes")
        if self._axes_are_inputs:
            last_axis = self._add_constant("int8/last_axis", np.array([-1], np.int64))
            maximum = self._add_node("ReduceMax", [magnitudes, last_axis], f"{x}/largest")
        else:
            maximum = self._add_node("ReduceMax", [magnitudes], f"{x}/largest", axes=[-1])
        return self._add_node("Add", [maximum, self._add_constant("int8/tiny", _EPSILON)], f"{x}/peak")

    def _add_quantized_gather(self, table: onnx.TensorProto, ids: str, output: str) -> None:
        integers, scales = _quantize_weights(numpy_helper.to_array(table), axis=1, max_value=_MAX_INT8)
        rows = self._add_node(
            "Gather", [self._add_constant(f"{table.name}/rows", integers), ids], f"{output}/rows"
        )
        floats = self._add_node("Cast", [rows], f"{output}/floats", to=onnx.TensorProto.FLOAT)
        row_scales = self._add_constant(f"{table.name}/row_scales", scales)
        self._add_node(
            "Mul", [floats, self._add_node("Gather", [row_scales, ids], f"{output}/scales")], output
        )

    def _add_node(self, operator: str, inputs: list[str], output: str, **attributes: object) -> str:
        self._nodes.setdefault(output, helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _add_constant(self, name: str, value: np.ndarray | np.generic) -> str:
        self._constants[name] = numpy_helper.from_array(np.asarray(value), name)
        return name
