"""Writes OpenVINO's int8 form of all-MiniLM-L6-v2, with its makers' tool.

usage: embed_quantize.py MODEL ITS_ONNX_FILE CALIBRATION_LINES OUT.xml
"""

import sys
from pathlib import Path

import nncf  # type: ignore[import-not-found]
import openvino  # type: ignore[import-not-found]

from embed_peer import batches

if __name__ == "__main__":
    model, source, lines, out = map(Path, sys.argv[1:])
    samples = nncf.Dataset([inputs for _, inputs in batches(model, lines.read_text("utf-8").splitlines(), 1)])
    quantized = nncf.quantize(openvino.Core().read_model(source), samples, model_type=nncf.ModelType.TRANSFORMER)
    openvino.save_model(quantized, out)
