import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix

import daskelm as de
from daskelm.errors import InputError
from tests.helpers import assert_close, classification, regression
from tests.selection.helpers import ignore_edges

pytestmark = ignore_edges

HOSTILE = ["<script>alert(1)</script>", r"$\frac{$ \"'", "猫\x01</title>"]
X, y = regression()
labels = classification(labels=sorted(HOSTILE))[1]
GRID = {"widths": (30, 10), "sigmas": (0.2, 0.6), "alphas": (0, 1, 100), "random_state": 0}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.figures = set(), "", []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            assert name not in ("src", "href") or value.startswith("data:")
            if name == "src":
                svg = ElementTree.fromstring(base64.b64decode(value.split(",")[1]))
                self.figures.append("".join(svg.itertext()))

    def handle_data(self, data):
        self.text += f"{data}\n"


def drawn(plot, *arguments):
    return plot(*arguments, ax=Figure().subplots())


def test_names_and_labels_stay_text(here):
    frame = pd.DataFrame(X, columns=[*HOSTILE[:2], "c", "d", "e"])
    search = de.ELMClassifierCV(**GRID, prune=True).fit(frame, labels)
    de.report.write(search, "r.html", title="<b>mine</b>")
    page = Page(here / "r.html")
    assert not page.tags & {"script", "b"}
    for text in (*HOSTILE[:2], "猫\\x01</title>", "<b>mine</b>", "Timings", "pruned from"):
        assert text in page.text
    assert len(page.figures) == 6
    assert HOSTILE[1] in page.figures[4]


@pytest.mark.parametrize(
    ("target", "options", "figures"),
    [
        (y, {"n_hidden": [10, 30]}, 4),
        (np.c_[y, -y], {"n_hidden": 9, "sigma": 1.0, "alpha_per_target": True}, 3),
        (labels, {"n_hidden": 9, "select": "none"}, 1),
        (np.c_[y > 3, y > 4], {"n_hidden": 9, "alpha": 1.0}, 2),
    ],
)
def test_fit_writes_a_report_for_every_kind_of_model(here, target, options, figures):
    de.write_dataset("d.zarr", X, target)
    de.pipeline.train("d.zarr", report="r.html", **options)
    page = Page(here / "r.html")
    assert len(page.figures) == figures
    assert re.search(r"rows\n600\n", page.text)
    with pytest.raises(FileExistsError):
        de.pipeline.train("d.zarr", report="r.html", **options)


def test_the_plots_show_the_results():
    search = de.ELMClassifierCV(**GRID).fit(X, labels)
    frame = pd.DataFrame(search.cv_results_)
    best = frame.pivot_table("mean_test_score", "param_sigma", "param_n_hidden", aggfunc="max")
    assert_close(drawn(de.report.plot_map, search).images[0].get_array(), best.to_numpy())
    curves = drawn(de.report.plot_validation, search, "sigma").lines
    assert_close([line.get_ydata() for line in curves], best.to_numpy().T)
    shares = confusion_matrix(labels, search.predict(X), normalize="true")
    assert_close(drawn(de.report.plot_confusion, search, X, labels).images[0].get_array(), shares)
    held_out = drawn(de.report.plot_confusion, search).images[0].get_array()
    assert held_out.diagonal().mean() == pytest.approx(search.best_score_)


def test_residuals_are_those_of_the_rows_given():
    model = de.ELMRegressor(20).fit(X, y)
    points = drawn(de.report.plot_residuals, model, X, y).collections[0].get_offsets()
    assert_close(np.sort(points.sum(axis=1)), np.sort(y))
    with pytest.raises(InputError, match="Give X and y"):
        drawn(de.report.plot_residuals, model)
    with pytest.raises(InputError, match="not chosen by a search"):
        drawn(de.report.plot_map, model)
