"""An ONNX classifier: its input, its logits as a PyTorch module, and the check against onnxruntime."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor

from withstand.errors import InputError
from withstand.importers.onnx_file import read_onnx
from withstand.importers.onnx_graph import OnnxGraph, read_nodes
from withstand.importers.onnx_operators import OPERATORS
from withstand.importers.onnx_outputs import ONLY_AT_THE_END, find_logits, open_classifiers
from withstand.importers.recognise import agree

TOLERANCE = 1e-3
MAX_BATCH = 4096
INPUT_TYPES = {onnx.TensorProto.FLOAT: np.float32, onnx.TensorProto.DOUBLE: np.float64}


def _refuse_unknown_operators(graph: onnx.GraphProto) -> None:
    unknown = {
        node.op_type if node.domain in ("", "ai.onnx", "ai.onnx.ml") else f"{node.domain}.{node.op_type}"
        for node in graph.node
    } - {*OPERATORS, *ONLY_AT_THE_END}
    if unknown:
        raise InputError(
            f"unsupported ONNX operator{'s' * (len(unknown) > 1)} {', '.join(sorted(unknown))}; "
            "a PyTorch model can be given as file.py:function instead"
        )


class OnnxModel:
    """`shape` is that of one input, with `None` for a side that the file leaves open."""

    def __init__(self, path: Path) -> None:
        self.path, self.proto = path, read_onnx(path)
        try:
            self._read(self.proto.graph)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{path} is not a valid ONNX model: {error}") from None

    def _read(self, graph: onnx.GraphProto) -> None:
        _refuse_unknown_operators(graph)
        nodes, constants = read_nodes(graph)
        inputs = [value for value in graph.input if value.name not in constants]
        if len(inputs) != 1:
            raise InputError(
                f"it takes {len(inputs)} inputs; export it with one, the batch of images or rows"
            )
        kind = inputs[0].type.tensor_type
        if kind.elem_type not in INPUT_TYPES:
            name = onnx.TensorProto.DataType.Name(kind.elem_type).lower()
            raise InputError(f"its input is {name}; export it with a float32 input")
        sides = [side.dim_value if side.dim_value > 0 else None for side in kind.shape.dim]
        if len(sides) < 2 or (sides[0] or 1) > MAX_BATCH:
            raise InputError(f"its input must start with a batch axis, open or of at most {MAX_BATCH}")
        self.input_type, self.batch, self.shape = kind.elem_type, sides[0] or 1, tuple(sides[1:])
        nodes = open_classifiers(nodes, constants)
        logits = find_logits([value.name for value in graph.output], nodes, constants)
        self.module = OnnxGraph(nodes, constants, inputs[0].name, logits.name, self.batch)
        self.labels = self.classes = logits.classes
        self.outputs = logits.outputs
        for entry in self.proto.metadata_props:
            if entry.key == "withstand.classes":
                self.classes = [str(name) for name in json.loads(entry.value)]

    def _run(self, x: Tensor) -> dict[str, np.ndarray]:
        """The outputs as `[inputs, values]`, and the logits too where the file has a name for them.

        An open batch axis is run one input at a time, so a graph that mixes a batch fails the check.
        """
        graph, target, names = self.proto.graph, self.module.target, list(self.outputs)
        if target not in names and any(target in node.output for node in graph.node):
            names.append(target)
        for node in graph.node:
            # A map only attaches the labels, and scikit-learn's exporter gives it doubles, which it refuses.
            if node.op_type == "ZipMap":
                node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
        del graph.output[:]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        inputs = x.numpy().astype(INPUT_TYPES[self.input_type])
        # A fixed batch is filled up by going round again.
        batches = np.resize(inputs, (-(-len(x) // self.batch), self.batch, *x.shape[1:]))
        try:
            session = onnxruntime.InferenceSession(
                self.proto.SerializeToString(), options, ["CPUExecutionProvider"]
            )
            runs = [session.run(names, {self.module.source: batch}) for batch in batches]
        except Exception as error:  # onnxruntime's errors share no other base class.
            raise InputError(f"onnxruntime cannot run {self.path}: {' '.join(str(error).split())}") from None
        return {
            name: np.concatenate([part.reshape(self.batch, -1) for part in parts])[: len(x)]
            for name, parts in zip(names, zip(*runs, strict=True), strict=True)
        }

    def check(self, x: Tensor, logits: Tensor) -> None:
        """Refuse `logits` unless the file, given `x`, has the same logits and predictions."""
        predictions, (best, second) = logits.argmax(1), logits.topk(2).values.T
        clear = (best - second > TOLERANCE * logits.abs().amax(1) + 1e-6).numpy()
        labels = np.array(self.labels or range(logits.shape[1])).astype(str)[predictions.numpy()]
        for name, output in self._run(x).items():
            if name == self.module.target:
                same = agree(logits[:, -output.shape[1] :], torch.tensor(output), logits, TOLERANCE)
            elif self.outputs[name]:
                found = output[:, 0] if self.labels else output[:, 0].astype(int)
                same = bool((found.astype(str) == labels)[clear].all())
            else:
                scores = np.hstack([1 - output, output]) if output.shape[1] == 1 else output
                chosen = np.take_along_axis(scores, predictions.numpy()[:, None], 1)[:, 0]
                same = bool((chosen == scores.max(1))[clear].all()) and bool(
                    np.ptp(scores) or not clear.any()
                )
            if not same:
                raise InputError(f"{self.path}: as imported, its value '{name}' differs from onnxruntime's")
