"""Branch P in whole numbers of eight bits, through ONNX Runtime, for CPUs."""

import logging
import os
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType, SimpleNamespace

import numpy as np
import torch
from torch import Tensor, nn

from lakeloc.contracts import InputError, require_extra
from lakeloc.images.model.network import Branch


def _runtime() -> tuple[ModuleType, ModuleType]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or its first import reports to Microsoft
    return require_extra("onnxruntime", "int8", "int8"), require_extra("onnxruntime.quantization", "int8", "int8")


class _Logits(nn.Module):
    def __init__(self, branch: Branch) -> None:
        super().__init__()
        self.branch = branch

    def forward(self, pixels: Tensor) -> Tensor:
        return self.branch.of_scaled(pixels).logits


class Int8Logits:
    """The range of each layer's values is measured on `examples`, which are patches."""

    def __init__(self, branch: Branch, examples: np.ndarray) -> None:
        runtime, quantization = _runtime()
        self.branch, options = branch, runtime.SessionOptions()
        options.intra_op_num_threads = 1  # the executor gives each core images of its own
        inputs = iter([{"pixels": each} for each in self._inputs(examples)])
        with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            exact, small = Path(folder, "exact.onnx"), Path(folder, "small.onnx")
            example = torch.from_numpy(self._inputs(examples[:1])[0])
            try:
                torch.onnx.export(_Logits(branch).eval(), (example,), exact, input_names=["pixels"], dynamo=False)
            except torch.onnx.OnnxExporterError as error:
                raise InputError(f"int8 does not work with {branch.settings.backbone}. Leave it out.") from error
            logging.disable(logging.WARNING)  # its advice is for programmers
            try:
                quantization.quantize_static(
                    exact, small, SimpleNamespace(get_next=lambda: next(inputs, None)), per_channel=True,
                    activation_type=quantization.QuantType.QUInt8,
                    reduce_range=not torch.cpu._is_vnni_supported(),  # without VNNI, sums of eight bits overflow
                )  # fmt: skip
            finally:
                logging.disable(logging.NOTSET)
            self.session = runtime.InferenceSession(small, options, providers=["CPUExecutionProvider"])

    def _inputs(self, patches: np.ndarray) -> np.ndarray:
        """A batch for each patch, which stays in the processor's cache."""
        return self.branch.scaled(torch.from_numpy(patches)).contiguous().numpy()[:, None]

    def __call__(self, patches: np.ndarray) -> Tensor:
        logits = [self.session.run(None, {"pixels": self._inputs(each[None])[0]})[0] for each in patches]
        return torch.from_numpy(np.concatenate(logits))
