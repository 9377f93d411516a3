"""Train, score and predict on a dask cluster, with a checkpoint from which the job resumes.

    python pipelines/cluster_job.py --train train.zarr --test test.zarr --out results

The stores and the folder for results may be URLs, such as s3://bucket/train.zarr. Every worker must
be able to reach them. Without --scheduler, workers are started on this machine. If the job is
killed, run the same command again.
"""

import argparse
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distributed import Client, LocalCluster

import daskelm as de


@contextmanager
def connected(options: argparse.Namespace) -> Iterator[Client]:
    if options.scheduler:
        place = "scheduler_file" if options.scheduler.endswith(".json") else "address"
        with Client(**{place: options.scheduler}) as client:
            yield client
        return
    with (
        LocalCluster(
            n_workers=options.workers,
            threads_per_worker=1,
            memory_limit=options.worker_memory,
            host="127.0.0.1",  # whoever can reach a scheduler can run code on its workers
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def run(options: argparse.Namespace) -> None:
    out = options.out.rstrip("/")
    if "://" not in out:
        Path(out).mkdir(parents=True, exist_ok=True)
    parameters = {"n_hidden": options.hidden, "alpha": options.alpha, "select": "none"}
    parameters |= {"solver": options.solver, "random_state": 0}

    with connected(options) as client, de.config(checkpoint=f"{out}/checkpoint"):
        plan = de.pipeline.plan(options.train, **parameters)
        print(f"{len(client.nthreads())} workers; solver {plan['solver']}. {plan['reason']}")
        start = time.perf_counter()
        model = de.pipeline.train(options.train, f"{out}/model.elm", overwrite=True, **parameters)
        print(f"Trained on {model.n_samples_seen_:,} rows in {time.perf_counter() - start:.0f} s")
        scores = de.pipeline.evaluate(model, options.test)
        de.pipeline.predict(model, options.test, f"{out}/predictions.zarr", overwrite=True)
    name = "accuracy" if "accuracy" in scores else "r2"
    print(f"Test {name}: {scores[name]:.4f}\n{scores['certificate']['text']}")
    print(f"Wrote model.elm and predictions.zarr to {out}. Its checkpoint can now be deleted.")


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--train", required=True, metavar="STORE")
    parser.add_argument("--test", required=True, metavar="STORE")
    parser.add_argument("--out", required=True, metavar="FOLDER")
    parser.add_argument("--hidden", type=int, default=2048)
    parser.add_argument("--alpha", type=float, default=1.0)
    parser.add_argument("--solver", default="auto")
    parser.add_argument("--scheduler", help="an address, or a scheduler file that ends in .json")
    parser.add_argument("--workers", type=int, default=2, help="to start without a scheduler")
    parser.add_argument("--worker-memory", default="1GB", help="of each of those")
    return parser


def main() -> None:
    (log := logging.getLogger("daskelm")).addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        run(parser().parse_args())
    except (de.errors.InputError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
