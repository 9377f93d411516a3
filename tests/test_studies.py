"""The studies, in their quick modes, on small made-up data."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import affective_reasoning
import infinite_network
import numpy as np
import pandas as pd
import pytest
import sentiment
from parts import encoder, sentic, texts

import daskelm as de
from daskelm.errors import InputError
from tests.helpers import assert_close

pytestmark = pytest.mark.slow

GOOD = ["lovely", "wonderful", "joyful", "superb", "delightful", "happy"]
BAD = ["awful", "horrible", "miserable", "dreadful", "nasty", "sad"]
THINGS = """film day meal song trip book game house party dog shop class town road boat
lamp park show bird cake coat desk farm gift hill""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def encode():
    try:
        return encoder.Encoder()
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)

    def write(name, *columns, **options):
        pd.DataFrame(np.column_stack(columns)).to_csv(
            folder / name, header=False, index=False, **options
        )

    y = np.arange(90) % 2
    noisy = (rng.standard_normal((90, 30)) + 2 * y[:, None]).round(2)
    for part in ("train", "valid"):
        write(f"arcene_{part}.data.gz", noisy + rng.random(noisy.shape), sep=" ")
        write(f"arcene_{part}.labels", 2 * y - 1)
    write("wdbc.data", np.arange(90), np.where(y, "M", "B"), noisy)
    write("pima-indians-diabetes.csv", noisy[:, :8], y)
    write("ad.data", np.where(np.arange(90) < 5, "  ?", "1"), noisy, np.where(y, "ad.", "nonad."))
    write("house-votes-84.data", y, np.where(noisy[:, :16] > 1, "y", "n"))
    write("tic-tac-toe.data", np.where(noisy[:, :9] > 1, "x", "b"), y)

    phrases = [(f"{word} {thing}", word in GOOD) for word in GOOD + BAD for thing in THINGS]
    names, good = (np.array(column) for column in zip(*phrases, strict=True))
    values = (np.where(good, 1, -1)[:, None] * rng.uniform(0.2, 1, (300, 4))).round(3)
    values[:20, 0] = 0
    table = pd.DataFrame(values, columns=sentic.DIMENSIONS).assign(polarity=sentic.polarity(values))
    table.assign(concept=np.char.replace(names, " ", "_")).to_csv(folder / "senticnet4.csv")
    write("space.csv", names, rng.standard_normal((300, 100)) + good[:, None])
    for name in ("tweets", "movieReviewSnippets"):
        write(f"vader_{name}_GroundTruth.txt", np.arange(300), 4 * good - 2, names, sep="\t")
    reviews = {"label": np.where(good, "pos", "neg"), "text": [f'A "{n}",\nI say' for n in names]}
    pd.DataFrame(reviews).to_csv(folder / "movie-review-polarity-v2.csv", index=False)
    return folder


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(
        affective_reasoning, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1)
    )


def test_the_network_study(data, here):
    infinite_network.main(["--data", str(data), "--quick"])
    assert len(list(here.glob("network/figure?.png"))) == 7
    assert list(pd.read_csv("network/data.csv").rows) == [180, 90, 90, 90, 90, 85]
    assert pd.read_csv("network/processes.csv").NNK.min() > 0.9
    assert pd.read_csv("network/elm_by_fold.csv").query("units == 20").accuracy.mean() > 0.9


@pytest.mark.parametrize("real", [False, True])
def test_the_affective_study(real, data, here, in_this_process, request):
    if not real:
        request.getfixturevalue("encode")
    affective_reasoning.main(
        ["--data", str(data), "--quick", *["--space", f"{data}/space.csv"] * real]
    )
    found, sizes = pd.read_csv("affective/selections.csv"), pd.read_csv("affective/data.csv")
    assert len(found) == 20 * (2 - real)
    assert found.groupby("space").error.min().max() < 0.1
    assert set(sizes.training + sizes.reference) == {280}
    assert ("stand-ins" in (here / "affective/results.md").read_text()) != real


def test_near_duplicates_stay_on_one_side(here):
    names = ["buy cars", "buying a car", "automobile", *(f"w{'a' * i}z" for i in range(300))]
    values = np.random.default_rng(0).random((303, 5)).round(4)
    values[2] = values[1]
    lines = [
        f"senticnet[{name!r}] = {[*map(str, v[:4]), '#a', '#b', 'positive', str(v[4])]}"
        for name, v in zip(names, values.tolist(), strict=True)
    ]
    (here / "senticnet4.py").write_text("\n".join(["raise SystemExit", *lines]))
    concepts = sentic.Concepts.read(here)
    assert_close(concepts.values, values, 0)
    sides = np.array([concepts.held_out(0.5, seed)[:4] for seed in range(12)])
    assert (sides[:, :3] == sides[:, :1]).all()
    assert (sides[:, 3] != sides[:, 0]).any()


def test_the_sentiment_study(data, here, encode):
    sentiment.main(["--data", str(data), "--quick"])
    table = pd.read_csv("sentiment/sentiment.csv")
    assert len(table) == 3
    assert table[["ELM", "logistic regression"]].max(axis=None) < 10


def test_texts_are_trained_on_and_scored(data, here, encode, monkeypatch, capsys):
    monkeypatch.setattr(texts, "CHUNK_ROWS", 70)
    train = f"train {data}/vader_tweets_GroundTruth.txt --text 2 --label 1 --out m --quick"
    sentiment.main(f"{train} --neutral 0 --hourglass {data}".split())
    assert "With 95% confidence" in capsys.readouterr().out
    stored = de.open_dataset("m/texts.zarr")
    assert_close(stored.X[299].compute(), encode(["sad hill"])[0], 1e-5)

    new = {"id": [1, 2, 3], "Text": ["=lovely, wonderful", "an awful horrible café", ""]}
    pd.DataFrame(new).to_csv("new.csv", sep=";", encoding="cp1252", index=False)
    sentiment.main(["score", "m", "new.csv", "scores.csv"])
    found = pd.read_csv("scores.csv")
    assert list(found.text[:2]) == ["'=lovely, wonderful", "an awful horrible café"]
    assert list(found.label.fillna("")) == ["positive", "negative", ""]
    assert found.polarity[0] > 0 > found.polarity[1]
    for words, message in [
        (train, "is not empty"),
        (f"{train} --overwrite --label 0", "different labels"),
        (f"{train} --overwrite --label 2 --neutral 0", "must be numbers"),
        ("score m new.csv scores.csv", "exists"),
        ("score m new.csv other.csv --text body", "no column 'body'"),
        ("score . new.csv other.csv", "is not a folder that"),
    ]:
        with pytest.raises(SystemExit, match=message):
            sentiment.main(words.split())
    assert sorted(path.name for path in here.iterdir()) == ["m", "new.csv", "scores.csv"]
    assert de.open_dataset("m/texts.zarr").X.shape == (300, 384)


def test_a_long_text_is_read_to_its_end(encode):
    start = "plain words " * 300
    first, second, alone = encode([f"{start} lovely " + "joy " * 200, start, "word"])
    assert first @ second < 0.95
    assert_close(alone, encode(["word"])[0], 1e-5)


@pytest.mark.parametrize(
    ("study", "file", "content", "message"),
    [
        (infinite_network, "wdbc.data", None, "has no wdbc.data.*Wisconsin.*archive.ics.uci.edu"),
        (infinite_network, "wdbc.data", "1,2\n3,4\n", "wdbc.data is malformed: it has 2 columns"),
        (infinite_network, "ad.data", "a,b\n" * 30, "ad.data is malformed.*Advertisements"),
        (affective_reasoning, "senticnet4.csv", None, "has no senticnet4.csv. It is SenticNet 4"),
        (affective_reasoning, "senticnet4.csv", "concept,a\nb,1\n", "no column 'pleasantness'"),
        (sentiment, "vader_tweets_GroundTruth.txt", "<html>\n", "malformed.*vaderSentiment"),
    ],
)
def test_bad_data_is_named_with_its_origin(study, file, content, message, data, here):
    shutil.copytree(data, "data")
    (here / "data" / file).unlink()
    if content:
        (here / "data" / file).write_text(content)
    with pytest.raises(SystemExit, match=message):
        study.main(["--quick"])
