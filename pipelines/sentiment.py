"""Sentiment, or any other label, from texts: embed, select, train, certify and score.

    python pipelines/sentiment.py train reviews.csv --text body --label stars --neutral 3 --out DIR
    python pipelines/sentiment.py score DIR new.csv scores.csv --text body --keep id
    python pipelines/sentiment.py --data DIR --out sentiment      # the study, on public texts

The files may be of any size, and any table that daskelm reads. It needs the extra `text`.
docs/studies.md has more.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from parts import encoder, sentic, sentiment_study, texts
from parts.running import guarded, on_a_fixed_grid, say, study_parser

import daskelm as de
from daskelm.errors import InputError

STORE, MODEL, HOURGLASS, ABOUT = "texts.zarr", "model.elm", "hourglass.elm", "encoder.json"


def train(options: argparse.Namespace) -> None:
    out = options.out
    if any(out.glob("[!.]*")) and not (options.overwrite and (out / ABOUT).exists()):
        raise InputError(f"{out} is not empty. If it holds a model to replace, add --overwrite.")
    concepts = options.hourglass and sentic.Concepts.read(options.hourglass)
    labelled = texts.chunks(options.texts, [options.text, options.label], **_reading(options))
    if options.neutral is not None:
        labelled = ([part, texts.by_sign(ratings, options.neutral)] for part, ratings in labelled)
    encode = encoder.Encoder(options.encoder)
    out.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(dir=out, prefix=".", suffix=".partial") as scratch:
        new = Path(scratch)
        store = texts.embed(labelled, encode, new / STORE)
        say("Selecting and training")
        with on_a_fixed_grid():
            model = de.pipeline.train(
                store.path,
                new / MODEL,
                task="classification",
                holdout=options.holdout,
                compact=True,
                **sentiment_study.search(options.quick),
            )
        if concepts:
            sentiment_study.train_hourglass(concepts, encode, options.quick)[0].save(
                new / HOURGLASS, compact=True
            )
        (new / ABOUT).write_text(json.dumps({"version": 1, "encoder": encode.name}))
        if (out / STORE).exists():
            (out / STORE).rename(new / "previous")
        for name in (STORE, HOURGLASS, ABOUT, MODEL):
            if (new / name).exists():
                (new / name).replace(out / name)
            else:
                (out / name).unlink(missing_ok=True)
    print(
        f"Trained on {model.n_samples_seen_:,} texts of {len(model.classes_)} labels, into {out}."
    )
    print(de.pipeline.info(out / MODEL)["certificate"]["text"])


def score(options: argparse.Namespace) -> None:
    folder, out = options.model, options.scores
    try:
        name = json.loads((folder / ABOUT).read_text())["encoder"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} is not a folder that `sentiment.py train` made.") from error
    if out.exists() and (not options.overwrite or out.resolve() == Path(options.texts).resolve()):
        raise InputError(f"{out} exists. Choose another name or, if it is no input, --overwrite.")
    model, encode = de.load(folder / MODEL), encoder.Encoder(options.encoder or name)
    hourglass = None
    if (folder / HOURGLASS).exists():
        hourglass = texts.Hourglass.of(de.load(folder / HOURGLASS), encode)
    kept = options.keep or [options.text]
    source = texts.chunks(options.texts, [*kept, options.text], **_reading(options))
    with tempfile.TemporaryDirectory(dir=out.parent, suffix=".partial") as scratch:
        with (new := Path(scratch, "new")).open("w", encoding="utf-8-sig", newline="") as file:
            count = texts.score(source, kept, model, encode, hourglass, file)
        new.replace(out)
    print(f"Wrote {count:,} rows to {out}.")


def study(options: argparse.Namespace) -> None:
    sentiment_study.run(options.data, options.out, options.quick, options.encoder)


def _reading(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("header", "quoting", "separator", "encoding")}


def _add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--text", default="text", metavar="COL", help="a name, or a number from 0")
    parser.add_argument("--overwrite", action="store_true")
    detected = parser.add_argument_group("detected unless given")
    detected.add_argument("--header", action=argparse.BooleanOptionalAction)
    detected.add_argument("--quoting", action=argparse.BooleanOptionalAction)
    detected.add_argument("--separator", metavar="CHAR")
    detected.add_argument("--encoding", metavar="NAME")


def main(arguments: list[str] | None = None) -> None:
    parser, about_encoder = study_parser(__doc__, "sentiment"), "a hub name, or a folder"
    parser.add_argument("--encoder", default=encoder.DEFAULT, help=about_encoder)
    parser.set_defaults(job=study)
    commands = parser.add_subparsers()

    one = commands.add_parser("train", help="from labelled texts")
    one.add_argument("texts", metavar="TEXTS")
    one.add_argument("--out", type=Path, required=True, metavar="DIR")
    one.add_argument("--label", default="label", metavar="COL")
    one.add_argument("--neutral", type=float, metavar="N", help="the rating between the two signs")
    one.add_argument("--holdout", type=float, default=0.2, help="the share for the certificate")
    one.add_argument("--hourglass", type=Path, metavar="DIR", help="that holds SenticNet")
    one.add_argument("--encoder", default=encoder.DEFAULT, help=about_encoder)
    one.add_argument("--quick", action="store_true", help="a small search")
    one.set_defaults(job=train)

    other = commands.add_parser("score", help="new texts")
    other.add_argument("model", type=Path, metavar="DIR")
    other.add_argument("texts", metavar="TEXTS")
    other.add_argument("scores", type=Path, metavar="OUT.csv")
    other.add_argument(
        "--keep", action="append", metavar="COL", help="to copy, in place of the text"
    )
    other.add_argument("--encoder", help="where the model's own encoder is now")
    other.set_defaults(job=score)
    _add_reading(one)
    _add_reading(other)

    options = parser.parse_args(arguments)
    guarded(options.job, options)


if __name__ == "__main__":
    main()
