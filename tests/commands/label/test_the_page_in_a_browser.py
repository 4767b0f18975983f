import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.projects import environment
from trainer.commands.label import labelling_app
from trainer.serving.web import Guard, address, listen, web_server

pytestmark = pytest.mark.slow


class Tab:
    def __init__(self, page):
        self.page = page

    def settled(self):
        self.page.wait_for_selector("body[aria-busy=false]")
        return self

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settled()

    def click(self, text):
        self.page.get_by_role("button", name=re.compile(text)).first.click()
        self.settled()

    def show(self, name):
        self.click("Decided")
        self.click(f"^{re.escape(name)}")

    def text(self, id):
        return self.page.locator(f"#{id}").inner_text()

    @property
    def name(self):
        return self.page.locator("#photos img").first.get_attribute("alt")


@pytest.fixture
def tab(project, browser):
    """Opens a tab on a labeller's server, or on an address. A script's error fails the test."""
    context, servers, errors = browser.new_context(), {}, []

    def opened(labeller="a", url=None):
        if not url and labeller not in servers:
            server = web_server(Guard(labelling_app(project.session(labeller)), "secret"))
            thread = threading.Thread(target=server.run, args=[[listener := listen(0)]])
            thread.start()
            servers[labeller] = server, thread, f"{address(listener)}?token=secret"
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(url or servers[labeller][2])
        return Tab(page).settled()

    yield opened
    context.close()
    for server, thread, _ in servers.values():
        server.should_exit = True
        thread.join()
    assert errors == []


def test_a_colleagues_keep_overwrites_no_correction(project, tab):
    project.mislabel({0})
    a, b = tab("a"), tab("b")
    for one in (a, b):
        one.click("Review")
    assert a.name == b.name == "0.png"
    a.click("blue")
    b.click("Keep green")
    assert project.lines("a") == [("0.png", "label", "blue")]
    assert b.name == "0.png" and "a: blue; b: green" in b.text("caption")
    assert project.prepared().labels["0.png"]["label"] is None
    b.click("blue")
    assert project.prepared().labels["0.png"]["label"] == "blue"


def test_review_filters_opens_on_the_undecided_and_ends(project, tab):
    project.mislabel({0, 1, 2})
    one = tab()
    assert "Every photo is decided" in one.text("end")
    one.click("Review")
    one.page.select_option("#value", "red")
    assert one.settled().name == "1.png" and "1 left" in one.text("about")
    one.press("k")
    one.page.reload()
    one.settled().click("Review")
    assert "2 left" in one.text("about") and one.name != "1.png"
    one.press("s", "s")
    assert "No suspected label is left" in one.text("end")
    one.click("Skipped")
    assert "2 left" in one.text("about")


def test_undo_takes_back_a_wrong_key_and_a_drop_and_a_deleted_line_stays_gone(project, tab):
    one = tab()
    first = one.name
    one.page.keyboard.type("1u")  # with no wait for the next photo
    assert one.settled().name == first and project.lines() == []
    one.press("d", "2", "3")
    assert first not in project.prepared().labels
    one.show(first)
    one.click("Take back")
    assert first in project.prepared().labels
    file = Path("curation/labels/a.csv")
    kept = [line for line in file.read_text().splitlines(True) if ",green," not in line]
    file.write_text("".join(kept))
    one.click("^Label")
    one.press("n")
    assert [value for *_, value in project.lines()] == ["", "red", "keep", ""]


def test_two_tabs_and_a_reload_lose_nothing(project, tab):
    tabs, decided = [tab(), tab()], set()
    for turn in range(7):
        one = tabs[turn % 2]
        decided.add((one.name, "label", project.truth(one.name)))
        one.click(f"^\\d {project.truth(one.name)}")
        if turn == 3:
            one.page.reload()
            one.settled()
    assert set(project.lines()) == decided and len(project.lines()) == len(decided) > 3


def test_a_double_click_or_a_held_key_decides_one_photo(project, tab):
    one = tab()
    drop = one.page.locator("#drop").bounding_box()
    one.page.mouse.move(drop["x"] + 5, drop["y"] + 5)
    for count in (1, 2):  # however slow the double click is
        one.page.mouse.down(click_count=count)
        one.page.mouse.up(click_count=count)
        one.settled()
    assert len(project.lines()) == 1
    one.page.focus("#drop")
    for lines, key in enumerate(("Enter", "d"), 2):
        for _ in range(3):
            one.page.keyboard.down(key)
            one.settled()
        one.page.keyboard.up(key)
        assert len(project.lines()) == lines


def test_letter_keys_work_on_a_cyrillic_layout(project, tab):
    one = tab()
    first = one.name
    one.page.dispatch_event("body", "keydown", {"key": "\u0432", "code": "KeyD"})
    assert one.settled().name != first and project.lines() == [(first, "", "")]


def test_a_merge_on_the_page_prepares_and_no_stale_tab_revives_the_class(project, tab):
    one, stale = tab(), tab()
    one.press("2", "1", "3")
    one.page.select_option("#old", "red")
    one.page.fill("#new", "green")
    one.click("Save")
    assert "red" not in one.text("values")
    stale.press("3")
    assert project.prepared().pack.space.classes == ("blue", "green")
    assert project.lines()[-1][2] == "green"


def test_the_mouse_confirms_a_grid_and_names_stay_text_at_any_width(project, tab):
    labeller = project.labeller()
    for number in range(6):
        labeller.decide(f"{number}.png", project.truth(f"{number}.png"))
    labeller.send("rename", old="blue", value='=<b>"猫",' + "x" * 80)
    one = tab()
    one.click("Grid")
    one.page.wait_for_selector("#photos.many img")
    tiles = one.settled().page.locator("#photos img")
    names = [tile.get_attribute("alt") for tile in tiles.all()]
    tiles.first.click()
    for width in (360, 1280):
        one.page.set_viewport_size({"width": width, "height": 800})
        assert one.page.evaluate("document.documentElement.scrollWidth") <= width
    one.click("These are")
    assert [image for image, *_ in project.lines()[7:]] == names[1:]
    assert one.page.locator("b").count() == 0
    assert project.prepared().labels[names[1]]["label"] == '=<b>"猫",' + "x" * 80


def test_a_killed_server_loses_nothing_and_the_page_says_so(project, tab):
    project.session()  # which leaves the features for the command
    command = [sys.executable, "-m", "oarlock", "label", "--no-browser", "--name=A"]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True) as server:
        try:
            one = tab(url=next(line for line in server.stdout if "token=" in line).split()[-1])
            one.press("1", "2")
        finally:
            server.kill()
    unsaved = one.name
    one.press("3")
    assert "The server has stopped" in one.text("error") and one.name == unsaved
    assert [value for *_, value in project.lines()] == ["blue", "green"]
    tab().press("u")
    assert [value for *_, value in project.lines()] == ["blue"]
