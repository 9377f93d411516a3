"""Runs computations over rows that need not fit in memory, on threads or on a dask cluster.

The engine knows nothing of ELMs. Its modules use these words:

pass
    One reading of the rows, which reduces them to one summary (`reduce.Pass`).
leaf
    A range of consecutive rows, and the dask task that summarises it. Leaves run in parallel.
batch
    The same rows of X, y and the weights, which a leaf works on at once (`rows.Batch`).
chunk
    A piece of a stored or a dask array, which is loaded whole. Batches need not line up with it.
summary
    What a pass makes of some rows, such as their HᵀH. Those of the leaves are merged in a tree.
cost
    The time and memory that a pass says it needs (`plan.Cost`).
plan
    The leaves, batch size and threads with which that cost fits the memory limit (`plan.Plan`).
memo
    What a checkpoint needs to save a pass's summary and to find it again (`reduce.Memo`).
round
    A range of the rows that is finished before the next one begins, so that its result can be
    saved in a checkpoint or written out. Each round is cut into leaves of its own.

Begin with `running.run_pass`, which plans a pass and runs it, and then read `reduce.py`.
"""
