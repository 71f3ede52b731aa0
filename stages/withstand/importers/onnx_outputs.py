"""Finding a graph's logits: the value before its softmax, sigmoid or label map."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from withstand.errors import InputError
from withstand.importers.onnx_graph import Node

PASSING = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze"}
KEEP_THE_PREDICTION = {"Softmax", "LogSoftmax", "Sigmoid", "ArgMax", "ZipMap"}
ONLY_AT_THE_END = {"ArgMax", "ZipMap", "ArrayFeatureExtractor", "LinearClassifier", "Normalizer"}


class Logits(NamedTuple):
    """`outputs` names each output that follows from the logits, and says whether it is a label."""

    name: str
    classes: list[str] | None
    outputs: dict[str, bool]


def _names(values: Any) -> list[str] | None:
    values = values.flatten().tolist() if isinstance(values, Tensor) else values
    return [str(value) for value in values] if values else None


def _labels(node: Node) -> list[str] | None:
    return _names(
        next((v for key, v in node.attributes.items() if key.startswith("classlabels") and v), None)
    )


def open_classifiers(nodes: list[Node], constants: dict[str, Any]) -> list[Node]:
    """Put before each `LinearClassifier` a `Gemm` that computes its scores, and add that one's constants."""
    opened = []
    for node in nodes:
        if node.operator == "LinearClassifier":
            weight, bias, scores = (f"{node.outputs[0]}/{part}" for part in ("weight", "bias", "scores"))
            constants[bias] = torch.tensor(node.attributes["intercepts"])
            constants[weight] = torch.tensor(node.attributes["coefficients"]).reshape(
                len(constants[bias]), -1
            )
            opened.append(Node("Gemm", [node.inputs[0], weight, bias], [scores], {"transB": 1}))
            node = node._replace(inputs=[scores])
        opened.append(node)
    return opened


def _walk_back(output: str, makers: dict[str, Node], constants: dict[str, Any]) -> Logits:
    name, logits, classes, is_label = output, output, None, False

    def made_by(name: str, *operators: str) -> bool:
        return name in makers and makers[name].operator in operators

    for _ in makers:  # No further than that, should the graph have a loop.
        if (node := makers.get(name)) is None:
            break
        operator, inputs = node.operator, node.inputs
        if operator == "LinearClassifier":
            return Logits(inputs[0], classes or _labels(node), {output: is_label or name == node.outputs[0]})
        if operator in KEEP_THE_PREDICTION:
            name = logits = inputs[0]
            classes, is_label = classes or _labels(node), is_label or operator == "ArgMax"
        elif operator in ("ArrayFeatureExtractor", "Gather") and inputs[0] in constants:
            name, classes = inputs[1], classes or _names(constants[inputs[0]])
        elif operator == "Concat" and len(inputs) == 2 and made_by(inputs[0], "Sub"):
            # The two probabilities of a binary model: 1 - p, then p.
            one, positive = makers[inputs[0]].inputs
            if positive != inputs[1] or one not in constants or not (constants[one] == 1).all():
                break
            name = positive
        elif operator in PASSING or (
            operator in ("Log", "Normalizer") and made_by(inputs[0], "Softmax", "Sigmoid", "LinearClassifier")
        ):
            name = inputs[0]
        else:
            break
    return Logits(logits, classes, {output: is_label})


def find_logits(outputs: list[str], nodes: list[Node], constants: dict[str, Any]) -> Logits:
    makers = {name: node for node in nodes for name in node.outputs}
    found = [_walk_back(name, makers, constants) for name in outputs]
    # A label is the prediction, whatever else is returned beside it.
    deciding = {logits.name for logits in [each for each in found if any(each.outputs.values())] or found}
    if len(deciding) > 1:
        raise InputError(f"it has unrelated outputs ({', '.join(outputs)}); export the class scores alone")
    found = [logits for logits in found if logits.name in deciding]
    classes = next((logits.classes for logits in found if logits.classes), None)
    return Logits(
        found[0].name, classes, {name: label for each in found for name, label in each.outputs.items()}
    )
