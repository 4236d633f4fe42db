"""FILE.pt2, a program of `torch.export`."""

import io
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.prediction.models.base import FileModel, Network, type_name
from transforms_lib.prediction.models.description import Description, Input, Shape
from transforms_lib.settings.prediction import PredictionSettings


class ExportedModel(FileModel):
    def describe(self) -> Description:
        program = self._program()
        outputs = _examples(program, program.graph_signature.user_outputs)
        return Description(self._input(program), tuple(_shape(output)[1:] for output in outputs))

    def load(self, settings: PredictionSettings, device: torch.device, threads: int) -> Network:
        program = self._program()
        return _Program(move_to_device_pass(program, device), settings, device, self._input(program))

    def _program(self) -> ExportedProgram:
        content = storage.read(self.name) if storage.stat(self.name) else b""
        with self.loading("a torch.export program"):
            return torch.export.load(io.BytesIO(content))

    def _input(self, program: ExportedProgram) -> Input:
        inputs = _examples(program, program.graph_signature.user_inputs)
        if len(inputs) != 1:
            raise InputError(f"{self.name} takes {len(inputs)} tensors, and can be given only images. Export it so.")
        return Input.checked(_shape(inputs[0]), type_name(inputs[0]), self.name)


class _Program(Network):
    def __init__(
        self, program: ExportedProgram, settings: PredictionSettings, device: torch.device, input: Input
    ) -> None:
        super().__init__(settings, device, input)
        self._module, self._keywords = program.module(), program.call_spec.in_spec.child(1).context
        [example] = _examples(program, program.graph_signature.user_inputs)
        if isinstance(batch := example.shape[0], torch.SymInt):
            bounds = program.range_constraints.get(batch.node.expr)
            self.most = int(bounds.upper) if bounds and bounds.upper < 1 << 31 else None

    def run(self, batch: Tensor) -> object:
        return self._module(**dict.fromkeys(self._keywords, batch)) if self._keywords else self._module(batch)


def _examples(program: ExportedProgram, names: Iterable[object]) -> list[Tensor]:
    """Tensors with the shapes and types of these inputs or outputs, and no values."""
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    return [value for name in names if isinstance(value := values.get(name), Tensor)]


def _shape(example: Tensor) -> Shape:
    return tuple(length if isinstance(length, int) else None for length in example.shape)
