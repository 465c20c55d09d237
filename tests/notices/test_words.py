import re
from dataclasses import replace

import pytest

from arcfleet_controller.reports.notices import for_chat, headline, notice_of
from arcfleet_controller.tracking.history import Effect, News
from arcfleet_proto.outcomes import FINDINGS
from tests.notices.findings import (
    CULPRIT,
    DRIVER,
    GARBLED,
    GRADUAL,
    MENDED,
    NO_BUILD,
    SLOWER,
    version,
)


def body(finding):
    return for_chat(notice_of("nightly", finding))[1]


def test_one_notice_says_what_broke_where_by_how_much_why_and_how_to_see_it():
    assert for_chat(notice_of("nightly", SLOWER)) == (
        "nightly: 1daa66d13 is 6.1% slower on B70",
        "On B70 (b70-0 and b70-1), generation speed fell by 6.1% (5.2% to 7.0%).\n"
        "Not affected: B390 and B580.\n"
        "No verdict: A770.\n"
        f'The cause is 1daa66d13, "sycl : reorder mul_mat_q (#123)". {CULPRIT.link}\n'
        "It was found by comparing 317156075 with 09e3779b1.\n"
        "To reproduce it on the fleet: arcfleet rerun 12\n"
        "For the commands alone: arcfleet report 12 --repro\n"
        "This is notice 1 of nightly.",
    )


def slower(*effect):
    return replace(SLOWER, effects=(Effect("B70", ("b70-0",), *effect),))


@pytest.mark.parametrize(
    ("finding", "title", "words"),
    [
        (GARBLED, "1daa66d13 gives wrong output on B580", "in 3 of 4 trials: it loops."),
        (NO_BUILD, "1daa66d13 does not build on B580 and B70", "no member 'wait'"),
        (MENDED, "mended on B70 and B580 by 4538453d7", "and ends notices 1 and 2."),
        (GRADUAL, "small losses have added up: 317156075 is 6.1% slower on B70", "No single"),
        (DRIVER, "b390-0 (B390) is 12.0% slower after a change of kernel", "6.17.2 to 6.18.0"),
        (replace(DRIVER, drivers={}), "b390-0 (B390) is 12.0% slower by itself", "Nothing that"),
        (
            slower("ttft@1", 1.1, 1.08, 1.12),
            "1daa66d13 is 10.0% slower on B70",
            "rose by 10.0% (8.0% to 12.0%)",
        ),
        (
            slower("vram_peak", 1.2),
            "1daa66d13 is 20.0% worse in video memory per card on B70",
            "rose by 20.0%.",
        ),
        (replace(SLOWER, suspects=()), "317156075 is 6.1% slower on B70", "no commit is named"),
        (
            replace(SLOWER, suspects=(version(2), CULPRIT)),
            "317156075 is 6.1% slower on B70",
            "one of 2 commits",
        ),
        (
            replace(GARBLED, suspects=(), before=None),
            "317156075 gives wrong output on B580",
            "No version before",
        ),
    ],
)
def test_each_sort_of_finding_has_its_own_words(finding, title, words):
    assert headline(finding) == title
    assert words in body(finding)


def test_a_driver_step_names_no_commit_and_good_news_needs_no_reproducing():
    assert "github.com" not in body(DRIVER)
    assert "arcfleet rerun" not in body(MENDED)


def test_upstream_is_not_cleared_where_an_owner_has_rebuilt_their_engine():
    assert "Upstream is not the cause" in body(DRIVER)
    assert "Upstream" not in body(replace(DRIVER, drivers={"engine hash": ("aa", "bb")}))


@pytest.mark.parametrize("outcome", sorted(FINDINGS))
def test_every_failure_can_begin_and_end(outcome):
    broken = replace(GARBLED, effects=(replace(GARBLED.effects[0], outcome=outcome),))
    assert "_" not in headline(broken) + body(replace(broken, change=News.MENDED)).split("\n")[0]


def test_other_peoples_words_neither_ping_nor_format():
    hostile = (
        "@everyone <!channel> <@U1> @**all** [x](http://x.invalid) www.x.invalid <b>&lt;"
        " `a` __b__ ~~c~~ ||d||\n# e \x1b[2J"
    )
    effect = Effect(hostile, (hostile,), outcome="crashed", detail=hostile)
    culprit = replace(CULPRIT, name=hostile, subject=hostile, link="https://x.invalid/<@U1> (a)")
    for finding in (
        replace(GARBLED, effects=(effect,), unaffected=(hostile,), suspects=(culprit,)),
        replace(DRIVER, effects=(effect,), drivers={hostile: (hostile, hostile)}),
    ):
        text = "\n".join(for_chat(notice_of("nightly", finding)))
        assert "everyone" in text
        assert not re.findall(r"@[\w*]|[<>*`~|\x1b]|\]\(|http://|www\.x|&lt;|__|\n#", text)
    assert "javascript" not in body(
        replace(SLOWER, suspects=(replace(CULPRIT, link="javascript:x"),))
    )


def test_a_notice_about_many_kinds_fits_a_chat_message():
    rigs = tuple(f"rig-{n}" for n in range(500))
    effects = tuple(replace(SLOWER.effects[0], kind=f"kind {n}", rigs=rigs) for n in range(40))
    text = body(replace(SLOWER, effects=effects, unaffected=tuple(map(str, range(40)))))
    assert len(text) < 1500
    assert "34 more changes" in text
