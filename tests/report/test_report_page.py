import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from markupsafe import Markup
from sklearn.dummy import DummyClassifier

from tests.support.made_project import MIXED, evaluate, made_labels, made_logits
from trainer.core.errors import UserError
from trainer.core.files import write_csv, write_json, write_text
from trainer.core.labels import Attribute, LabelSpace
from trainer.data.pack import Pack
from trainer.report.config import ReportParams
from trainer.report.page import galleries, write_report
from trainer.report.rendering import picture
from trainer.report.results import Results
from trainer.report.summary import literal, majority_scores

SECTIONS = {"data": {"path": "/home/someone/photos"}, "evaluate": {"threshold": 0.5}}
NAMES = ("<script>", '"><b>bold</b>', "$x^$", "猫", "قطة", "{{ 7 * 7 }}", "long" * 40)
AWKWARD = LabelSpace(NAMES, (Attribute("</table>"), Attribute("a|b", ("`", "@all"))))
HISTORY = "epoch,lr,train_loss,val_score,val_loss,ema_loss\n1,0.1,2,50,1.9,2\n2,0.01,1,60,1.2,1.4\n"


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(space, images=300, splits=None, labels=None, logits=None, history=HISTORY, **params):
    """Evaluate made-up logits, add what prepare and train leave, and write the report."""
    rng = np.random.default_rng(0)
    labels = made_labels(space, images, rng) if labels is None else labels
    logits = made_logits(space, labels, rng) if logits is None else logits
    splits = np.arange(len(labels)) % 3 if splits is None else np.broadcast_to(splits, len(labels))
    names = [f"<i>{i}.jpg" for i in range(len(labels))]
    evaluate(space, labels, logits, splits, names, resamples=100, **params)
    counts = dict(zip(("train", "val", "test"), np.bincount(splits, None, 3).tolist(), strict=True))
    write_json(Path("metrics/data.json"), counts | {"skipped": 1, "corrections": 9})
    write_json(Path("metrics/train.json"), {"epochs": 2, "best_epoch": 2, "weights": "raw"})
    write_text(Path("metrics/plots/history.csv"), history)
    model = "{type: convnet, image_size: [12, 12], pretrained: /home/someone/weights}"
    write_text(Path("artifacts/model/params.yaml"), f"model: {model}\ntrain: {{lr: 0.1}}\n")
    row = {
        "finding": "unreadable",
        "severity": "bad",
        "image": "=<u>.jpg",
        "place": "",
        "detail": "",
    }
    write_csv(Path("artifacts/data/audit.csv"), list(row), [row])
    write_report(ReportParams(), SECTIONS)
    return written()


def written():
    page, summary = Path("artifacts/report/index.html"), Path("metrics/summary.md")
    return page.read_text("utf-8"), summary.read_text("utf-8")


def sections(page):
    return set(re.findall(r'<section id="(\w+)"', page)) - {"training", "data", "params"}


@pytest.fixture
def open_report(open_page):
    return lambda: open_page(Path("artifacts/report/index.html"))


def column(page, number):
    return page.locator(f"#class-table tbody tr:visible > :nth-child({number})").all_text_contents()


@pytest.mark.slow
def test_in_a_browser_names_stay_text_and_the_page_fits_a_phone(open_report):
    report(AWKWARD)
    page = open_report()
    assert sorted(column(page, 1)) == sorted(NAMES)
    assert page.locator("script").count() == 1
    assert page.locator("bdi > *, u").count() == 0
    assert "=<u>.jpg" in page.locator("#data td").all_text_contents()
    assert (
        page.locator("#mistakes img").evaluate_all("all => all.map(i => i.naturalWidth)")
        == [12] * 48
    )
    page.locator("#class-table").get_by_role("button", name=NAMES[1]).click()
    assert page.locator("dialog h3").inner_text() == f"Images labelled “{NAMES[1]}”"
    assert page.locator("dialog figure:visible").count() > 0
    for width in (360, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.slow
def test_at_1000_classes_the_page_is_small_and_sorts_and_filters(open_report):
    space, rng = LabelSpace(tuple(f"class {i}" for i in range(1000))), np.random.default_rng(0)
    labels = made_labels(space, 4000, rng)
    logits = made_logits(space, labels, rng, skill=4)
    labels[:30], logits[:30, 999] = 500, 99
    html, _ = report(space, labels=labels, logits=logits, splits=[2] * 3000 + [0] * 1000)
    assert len(html.encode()) < 10**7
    page = open_report()
    shown = page.locator("#confusion tbody th").all_text_contents()
    assert (len(shown), shown[:2]) == (24, ["class 500", "class 999"])
    page.locator("#confusion td.wrong").first.click()
    assert page.locator("dialog figure:visible").count() >= 5 and page.locator("img").count() < 400
    page.keyboard.press("Escape")
    for descending in (False, True):
        page.locator("#class-table").get_by_text("Recall").click()
        cells = column(page, 4)
        numbers = [float(cell) for cell in cells if cell != "–"]
        assert numbers == sorted(numbers, reverse=descending)
        assert set(cells[len(numbers) :]) == {"–"}
    page.get_by_label("Filter classes").fill("class 500")
    assert column(page, 6) == ["class 999\xa0×30"]


@pytest.mark.slow
def test_a_row_or_a_cell_opens_its_photos_and_says_how_many_it_shows(open_report):
    space = LabelSpace(("a", "b"), (Attribute("hat"), Attribute("colour", ("Red", "Blue"))))
    labels = np.array([[1, 1, 0]] * 40 + [[0, 0, 1]] * 10)
    logits = np.array([[0, 3, 3, 3, 0]] * 40 + [[3, 0, -3, 0, 3]] * 10, np.float32)
    logits[:33, 0], logits[:2, 2], logits[5:8, 4] = np.linspace(4, 9, 33), -1, 4
    report(space, labels=labels, logits=logits, splits=2)
    page = open_report()

    def opened(target):
        target.click()
        names = page.locator("dialog figure:visible .file").all_inner_texts()
        count = page.locator("#photos-count").inner_text()
        page.get_by_role("button", name="Close").click()
        return [int(name[3:-4]) for name in names], count

    assert column(page, 1) == ["b", "a"]
    assert "24 of the 33 images with a mistake" in page.locator("#mistakes").inner_text()
    surest_first = list(range(32, -1, -1))
    assert opened(page.locator("#confusion td.wrong")) == (surest_first, "33 of 33 shown.")
    row = opened(page.locator("#class-table tbody tr").first.locator("td").first)
    assert row == ([*surest_first, *range(33, 39)], "39 of 40 shown.")
    assert opened(page.locator("#attributes .matrix td.wrong")) == ([5, 6, 7], "3 of 3 shown.")
    hat = opened(page.locator("#attribute-table").get_by_role("button", name="hat"))
    assert (hat[0][:2], hat[1]) == ([0, 1], "14 of 50 shown.")


@pytest.mark.slow
def test_long_names_stay_whole_the_matrix_fits_a4_and_only_the_screen_goes_dark(open_report):
    names = tuple(
        f"{'Lepidoptera Nymphalidae Heliconiinae Argynnis':_<47}{i:03}" for i in range(32)
    )
    report(LabelSpace(names), 900)
    page = open_report()
    assert page.locator("#confusion tbody th bdi").all_inner_texts() == list(names)
    cut = "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).length"
    assert page.locator("#confusion th, .pairs, .pairs th").evaluate_all(cut) == 0
    assert page.locator("[title]").count() == 0  # nothing waits for a hover
    ink = "getComputedStyle(document.body).color"
    light = page.evaluate(ink)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(ink) != light
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 703, "height": 1000})  # A4 inside its margins
    assert page.evaluate(ink) == light
    assert page.evaluate("document.documentElement.scrollWidth") == 703
    assert page.locator(".scroll").evaluate_all(cut) == 0


def opening(page):
    sentences = re.search(r'(?s)id="opening">(.*?)</div>', page)[1].split("</p>")[:-1]
    return [Markup(one).striptags() for one in sentences]


@pytest.mark.parametrize(
    "logit, advice",
    [
        (
            0.5,
            "Next, label more images of b: the model finds 75.0% of its 40 in test, most often "
            "takes the others for a, and had 5 to learn from.",
        ),
        (
            5,
            "Next, check the labels with oarlock label: the model is over 90% sure "
            "in 10 of the 10 images",
        ),
        (-5, "It made no mistake, so next, label more images for test"),
    ],
)
def test_it_opens_with_how_good_against_what_and_what_to_do_next(logit, advice):
    labels = np.array([[1] * 40 + [0] * 70 + [1] * 5]).T
    logits = 4 * np.eye(2, dtype=np.float32)[labels[:, 0]]
    logits[:10] = logit, 0
    page, _ = report(
        LabelSpace(("a", "b")), labels=labels, logits=logits, splits=[2] * 100 + [0] * 15
    )
    score, baseline, action = opening(page)
    assert (
        f"100 test images, the model names the right class for {90 if logit > 0 else 100}.0%"
        in score
    )
    assert baseline.endswith("scores 60.0%, so the model is clearly better.")
    assert action.startswith(advice)


def test_columns_that_learned_nothing_are_named_with_their_people_and_groups_are_pooled():
    space, people = LabelSpace((), (Attribute("hat"), Attribute("<bag>"))), np.arange(120) // 4
    labels = np.stack([np.full(120, -1), people % 2, people % 5 == 0], axis=1)
    logits = np.stack([6 * labels[:, 1] - 3, np.full(120, -3)], axis=1).astype(np.float32)
    logits[60::4, 0] *= -0.5  # one photo of each person misleads
    page, summary = report(
        space, labels=labels, logits=logits, splits=people // 15 * 2, groups=people
    )
    _, baseline, action = opening(page)
    assert baseline.endswith("1 of 2 attribute columns learned nothing.")
    assert "the rarer answer of <bag> (12 positives from 3 groups in train)" in action
    assert "Learned nothing: `<bag>`\n" in summary
    pooled = Markup(
        re.search(r'(?s)id="pooled-table">(.*?)</table>', page)[1].replace("<td", " <td")
    )
    assert re.search(r"Accuracy of hat \S+ 100.00 \S+ 75.00", pooled.striptags())


def test_a_box_is_named_and_shown_in_its_photo(monkeypatch):
    monkeypatch.setattr(Pack, "in_photo", lambda _, row: np.full((9, 16, 3), row, np.uint8))
    report(MIXED, 60)
    for one in galleries(Results(SECTIONS, "test"), 3)["Classes"]:
        assert one["whole"] == picture(np.full((9, 16, 3), int(one["image"][3:-4]), np.uint8))
        assert 'src="{whole}" alt="The box in its photo"'.format(**one) in written()[0]


def test_a_coverage_of_zero_is_explained():
    page, _ = report(MIXED, 60, accept={"precision": 0.99})
    assert "None is: val is too small" in page


@pytest.mark.slow
def test_another_process_and_matplotlibrc_give_the_same_bytes_with_no_paddle(tmp_path):
    first = report(AWKWARD)
    Path("matplotlibrc").write_text("axes.facecolor: red\nlines.solid_capstyle: round\n")
    code = (
        f"import sys; from {write_report.__module__} import *;"
        f"write_report(ReportParams(), {SECTIONS}); assert 'paddle' not in sys.modules"
    )
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
    assert written() == first
    assert not re.search(f"/home/someone|{tmp_path}|https?:", "".join(first))


def test_the_summary_gives_the_recorded_scores_and_intervals():
    _, summary = report(MIXED)
    scores = json.loads(Path("metrics/eval.json").read_bytes())
    details = json.loads(Path("artifacts/eval/details.json").read_bytes())
    low, high = details["splits"]["test"]["intervals"]["ma"].values()
    test, val = scores["test"]["ma"], scores["val"]["ma"]
    assert f"| `ma` | {test:.2f} | {low:.2f} to {high:.2f} | 50.00 | {val:.2f} |" in summary
    assert "9 corrections" in summary


def test_a_name_in_markdown_cannot_leave_its_code_span():
    assert literal("@all <b>") == "`@all <b>`"
    assert literal("a``b\n\n# c`") == "``` a``b # c` ```"


def test_the_baseline_takes_its_majority_from_train():
    train, test = [0] * 5 + [1] * 3, [0] * 2 + [1] * 6
    labels = np.array([train + test, train + test]).T
    report(LabelSpace(("a", "b"), (Attribute("hat"),)), labels=labels, splits=[0] * 8 + [2] * 8)
    scores = majority_scores(Results(SECTIONS, "test"))
    assert scores["acc1"] == 100 * DummyClassifier().fit(train, train).score(test, test)
    assert (scores["ma"], scores["attr_recall"], scores["attr_recall_strict"]) == (50, 25, 0)


def test_the_most_confident_mistakes_come_first_and_unknown_labels_are_none():
    space = LabelSpace(("a", "b"), (Attribute("hat"),))
    labels = np.array([[0, 1], [0, 0], [-1, -1], [1, 0]])
    logits = np.array([[0, 1, -3], [0, 2, 1], [0, 9, 9], [0, 5, 2]], np.float32)
    report(space, labels=labels, logits=logits, splits=2, threshold=0.8)
    results = Results(SECTIONS, "test")
    found = galleries(results, 9).values()
    assert [
        [(m["image"][3], m["predicted"], round(m["confidence"])) for m in one] for one in found
    ] == [
        [("1", "b", 88), ("0", "b", 73)],
        [("0", "no", 95), ("3", "yes", 88)],
    ]


@pytest.mark.parametrize(
    "space, splits, expected",
    [
        (LabelSpace(MIXED.classes), 1, {"scores", "classes", "curves", "mistakes"}),
        (LabelSpace((), MIXED.attributes), 2, {"scores", "attributes", "curves", "mistakes"}),
        (MIXED, 0, set()),
    ],
)
def test_only_the_sections_that_apply_are_shown(space, splits, expected):
    history = "epoch,lr,train_loss,val_score,val_loss\n1,0.1,2,,\n"
    page, summary = report(space, 40, splits, history=history)
    assert sections(page) == expected
    assert not re.search(r"\b(nan|None)\b", re.sub('src="[^"]*"', "", page) + summary)


def test_a_test_split_with_no_labels_has_no_scores():
    labels = made_labels(MIXED, 60, np.random.default_rng(0))
    labels[2::3] = -1
    page, summary = report(MIXED, labels=labels)
    assert sections(page) == {"scores"}
    assert "| `acc1` |  |" in summary


def test_a_subset_of_attributes_is_said():
    page, summary = report(MIXED, attributes=["bag"])
    assert "Scores cover 1 of the 3 attributes" in summary
    assert "colour=Red" not in page


def test_with_no_pictures_asked_for_no_image_is_in_the_page():
    assert "<img" in report(MIXED, 60)[0]
    write_report(ReportParams(mistakes=0), SECTIONS)
    assert "<img" not in written()[0]


def test_a_projects_own_template_and_style_take_the_place_of_ours():
    write_text(Path("plugins/report/templates/audit.html"), "{{ findings[0].name }} is mine")
    write_text(Path("plugins/report/templates/page.css"), "a > b {}")
    page, _ = report(LabelSpace(MIXED.classes), 30, 0)
    assert "unreadable is mine" in page and "<style>a > b {}</style>" in page


def test_a_missing_input_gets_a_hint():
    with pytest.raises(UserError, match=r"metrics.eval.json is missing. Run `dvc repro`"):
        write_report(ReportParams(), SECTIONS)


def test_columns_and_slices_are_shown_and_their_names_stay_text():
    shops = {"<b>shop": ["\x1b[2J|<u>", ""] * 150}
    page, summary = report(AWKWARD, slices=shops)
    accuracy = json.loads(Path("metrics/eval.json").read_bytes())["test"]["columns"]["a|b"]["acc"]
    assert f"| `columns.a\\|b.acc` | {accuracy:.2f} |" in summary
    assert "Accuracy of a|b" in page
    assert re.search(r"Weakest by `<b>shop`: .*`\\x1b\[2J\|<u>` acc1 .* n = 50\)", summary)
    assert "slices" in sections(page)
    assert not re.search("<b>shop|<u>", page)
