"""Writes a trained model as an ONNX graph. It needs the extra `onnx`, so it is imported on demand.

The graph follows the model's own path, and each module mirrors one step of it:

    inputs.py    a table's cells -> X       as in data/tables/schema.py
    scores.py    X -> H -> scores           as in maths/features/ and passes/predict.py
    outputs.py   scores -> the results      as in maths/stats/calibration.py and passes/regions.py

All the arithmetic is in float64, since a small alpha gives large coefficients that cancel.
"""
