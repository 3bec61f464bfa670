import base64
import html
import re
from html.parser import HTMLParser

import pytest

from tests.studies_on_disk import EDGES, STUDY, invoke, write_study

NAMES = ["<script>alert(1)</script>", "=1+1", "[red]", r"$\x$"]
GROUPS = "\n".join(f"'{name}' = ['{person}']" for name, person in zip(NAMES, "abcd", strict=True))


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


def test_the_page_holds_the_worked_example_and_how_to_repeat_it(root, tmp_path):
    study = root / "tests/samples/v1/study.toml"
    invoke("report", study, "--set=shuffles=5", "--out", tmp_path)
    page = html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "adoption to 100.0%, and spends 1.378, against 1.135 without bias" in page
    assert "“gender” is 50.0% of the people, and gets 31.5% of the attention (39.8%" in page
    assert "epijax report study.toml --set=shuffles=5" in page
    assert '"seeds": "(left out)"' in page  # the study file lists them by id
    assert "The study file" not in page
    assert str(root) not in page
    assert "exists" in invoke("report", study, "--out", tmp_path, exit_code=1).stderr


@pytest.mark.slow
def test_names_stay_text_and_the_page_needs_no_other_file(tmp_path):
    study = f"title = '{NAMES[0]}'\n" + re.sub("minority = .*", lambda _: GROUPS, STUDY)
    study = write_study(tmp_path, study, edges=EDGES + "d,d,1\n")
    invoke("report", study, "--budget=0", "--out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    tags = Tags(page).found
    assert "script" not in {tag for tag, _ in tags}
    addresses = [given[key] for _, given in tags for key in ("src", "href") if key in given]
    assert all(address.startswith("data:") for address in addresses)
    picture = base64.b64decode(addresses[1].partition(",")[2]).decode()
    assert "<script" not in picture
    assert re.search("Appendix: warnings.*self-loop", page, re.DOTALL)

    screen = invoke("run", study, "--out", tmp_path / "run").stdout
    assert not re.search(r"\bnan\b", screen)  # nothing is spent on a group that holds only a seed
    for name in NAMES:
        assert f"The group “{name}”" in html.unescape(page)
        assert f"\n{name[:20]} " in screen  # a longer name goes on in the next line
        assert f"group:{name}" in (tmp_path / "run/people.csv").read_text()


@pytest.mark.slow
def test_the_findings_claim_no_more_than_was_run(tmp_path):
    groups = "seed = ['a']\nothers = ['b', 'c', 'd']\n[bias]\nfactor = { seed = 0.1, others = 1 }"
    study = write_study(tmp_path, re.sub("minority = .*", groups + "\nsolidarity = 0", STUDY))
    invoke("report", study, "--set=shuffles=40", "--set=steps=2", "--out", tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    spent, fair = re.search(
        r"spends ([\d.]+), against ([\d.]+) without bias. Shuffling", page
    ).groups()
    assert f"cost lies between {fair} and {spent}." in page
    assert "everyone reachable adopts" not in page


@pytest.mark.slow
def test_a_policy_with_a_budget_is_said_to_have_one(tmp_path):
    study = write_study(tmp_path, STUDY.replace('"lqr"', '"mpc"\nbudget = 0.01'))
    invoke("report", study, "--set=shuffles=0", "--out", tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "keeps to its budget" in page
    assert "may still rise" not in page
