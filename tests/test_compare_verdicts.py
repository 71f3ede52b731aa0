import json

import numpy as np
import pytest

import made_up
from simulated_changes import regression_rate
from withstand.comparison import output
from withstand.comparison.runs import Run
from withstand.comparison.verdicts import compare
from withstand.errors import InputError

MASKING = {"pgd": [{"code": "zero_gradients", "message": "the gradients are zero", "masking": True}]}


def run(strength=1.0, **options):
    options = {"models": {"pgd": "pgd"}, "examples": 0} | options
    return Run("side", made_up.results(strength={"pgd": strength}, **options), {})


def verdicts(base, new, **options):
    return [change.verdict for change in compare(base, new, **options).changes]


def test_swapped_seeds_rarely_count_as_a_regression():
    assert regression_rate(300) <= 0.05


def test_a_drop_of_five_points_is_caught():
    assert regression_rate(400, drop=5) >= 0.9


def test_one_swapped_seed_rarely_counts_as_a_regression():
    assert regression_rate(200, seeds=1) <= 0.05


def test_the_three_verdicts():
    assert verdicts(run(), run(1.3)) == ["inconclusive", "better", "better"]
    assert verdicts(run(), run(0.8)) == ["inconclusive", "worse", "worse"]
    assert verdicts(run(), run(seeds=[7, 8, 9])) == ["inconclusive"] * 3


def test_the_order_of_seeds_does_not_matter():
    first, second = (compare(run(), run(0.9, seeds=seeds)) for seeds in ([0, 1, 2, 3, 4], [3, 1, 4, 0, 2]))
    assert output.as_json(first) == output.as_json(second)


def test_lost_and_won_images_and_classes():
    base, new = run(), run()
    labels, before, after = base.results.labels, base.results.models["pgd"], new.results.models["pgd"]
    lost = np.flatnonzero((before.radius > 0.16).all(0) & (labels == 3))[:6]
    won = np.flatnonzero((before.radius <= 0.16).all(0) & (labels == 8))[:2]
    after.radius[:, lost], after.radius[:, won] = 0.1, 0.2
    change = compare(base, new).changes[1]
    assert (change.lost, change.won) == (lost.tolist(), won.tolist())
    assert change.points.mean == pytest.approx(-400 / 450)
    assert [(one.name, round(one.points, 1), one.lost, one.won) for one in change.classes] == [
        ("3", -13.3, 6, 0),
        ("8", 4.4, 0, 2),
    ]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"data_seed": 1}, "test data differ"),
        ({"norm": "l2"}, "norms differ"),
        ({"epsilon": 0.1, "epsilons": [0, 0.05]}, "no common radius"),
        ({"provenance": {"attack_budget": {"steps": 100, "restarts": 1}}}, "weaker attack budget.*restarts"),
        ({"models": {"other": "pgd"}}, "no model in common"),
    ],
)
def test_a_false_win_is_refused(options, reason):
    with pytest.raises(InputError, match=reason):
        compare(run(), run(1.3, **options))


def test_a_change_cannot_pick_its_radius():
    assert compare(run(), run(epsilon=0.04)).epsilon == 0.16
    assert compare(run(), run(epsilon=0.04, epsilons=[0.08])).epsilon == 0.04
    assert compare(run(), run(epsilon=0.1, epsilons=[0.04, 0.08])).epsilon == 0.08
    assert compare(run(epsilons=[8 / 255]), run(epsilons=[8 / 255]), epsilon=0.03137).epsilon == 8 / 255
    with pytest.raises(InputError, match="not a common radius"):
        compare(run(), run(), epsilon=0.1)


@pytest.mark.parametrize(
    "provenance",
    [
        {"proof_budget": {"max_branches": 10}},
        {"attack_code": "a2"},
        {"proof_code": "p2"},
        {"attack_budget": {"steps": 100, "restarts": 2}},
    ],
)
def test_after_other_effort_only_separate_brackets_count(provenance):
    def loose(strength=1.0, **options):
        side = run(strength, **options)
        side.results.models["pgd"].proved_to[:, :120] = 0.0
        return side

    for small, large, verdict in [(1.12, 2.5, "better"), (0.9, 0.6, "worse")]:
        assert verdicts(loose(), loose(small))[1:] == [verdict] * 2
        assert verdicts(loose(), loose(small, provenance=provenance))[1:] == ["inconclusive"] * 2
        assert verdicts(loose(), loose(large, provenance=provenance))[1:] == [verdict] * 2


def test_a_gain_that_loses_its_proofs_is_not_better():
    comparison = compare(run(), run(2.0, no_proofs=["pgd"]))
    assert [(one.metric, one.verdict) for one in comparison.changes][1:] == [("worst_case", "inconclusive")]
    assert "no proofs in" in output.as_text(comparison)


def test_a_gain_with_a_new_masking_warning_is_not_better():
    assert verdicts(run(), run(1.3, findings=MASKING)) == ["inconclusive"] * 3
    assert "gradients are zero" in output.as_text(compare(run(), run(1.3, findings=MASKING)))
    assert "better" in verdicts(run(findings=MASKING), run(1.3, findings=MASKING))
    assert "worse" in verdicts(run(), run(0.8, findings=MASKING))


def test_tolerance_and_floor():
    base, new = run(), run(0.9)  # from about 52% to 42%
    assert compare(base, new, tolerance=2).regression
    assert not compare(base, new, tolerance=12).regression
    assert compare(base, base, floors={None: 60}).regression
    assert not compare(base, base, floors={None: 60, "pgd": 45}).regression
    with pytest.raises(InputError, match="'pdg'"):
        compare(base, base, floors={"pdg": 45})


def test_class_names_stay_text():
    names = ["<b>", "$x_1|", "=1+1", "数字\x1b[2J\n"]
    comparison = compare(run(classes=names), run(0.8, classes=names))
    text, markdown = output.as_text(comparison), output.as_markdown(comparison)
    assert all(name in text for name in [*names[:3], r"数字\x1b[2J\n"])
    assert all(name in markdown for name in [r"\<b\>", r"\$x\_1\|", "=1+1", "数字"])
    assert "\x1b" not in text + markdown
    classes = json.loads(output.as_json(comparison))["changes"][1]["classes"]
    assert {one["name"] for one in classes} == set(names)
