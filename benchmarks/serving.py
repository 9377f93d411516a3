"""Serves one model in a fresh process, for `export.py`. With an ONNX file it imports no daskelm.

python serving.py MODEL ROWS.npz            predicts the first row, and stops
python serving.py MODEL ROWS.npz OUT.npz    also times single rows, and saves the outputs of all
"""

import sys
import time

import numpy as np

N_TIMED = 200


def load_onnx(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return lambda columns: dict(zip(names, session.run(None, columns), strict=True))


def load_daskelm(path):
    import warnings

    import daskelm

    warnings.simplefilter("ignore")
    model = daskelm.load(path, compact=True)
    return lambda columns: {"prediction": model.predict(columns)}


def main(model_path, rows_path, out_path=None):
    predict = (load_onnx if model_path.endswith(".onnx") else load_daskelm)(model_path)
    with np.load(rows_path) as file:
        columns = dict(file)
    predict({name: cells[:1] for name, cells in columns.items()})
    if out_path is None:
        return

    seconds = []
    for i in np.arange(N_TIMED) % len(next(iter(columns.values()))):
        row = {name: cells[i : i + 1] for name, cells in columns.items()}
        start = time.perf_counter()
        predict(row)
        seconds.append(time.perf_counter() - start)
    start = time.perf_counter()
    outputs = predict(columns)
    batch_seconds = time.perf_counter() - start
    outputs = {name: np.array(values.tolist()) for name, values in outputs.items()}
    np.savez(out_path, **outputs, row_seconds=np.median(seconds), batch_seconds=batch_seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
