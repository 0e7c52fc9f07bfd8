import re

import pytest


@pytest.mark.slow
def test_the_good_face(run):
    text, pictures = run("good_face")

    def numbers(pattern):
        return [float(found) for found in re.findall(pattern, text)]

    controlled, fixed = numbers(r"rounds, (\S+) J")
    assert controlled == pytest.approx(fixed, rel=0.006)
    over_the_air, ideal, _ = numbers(r"log loss ([\d.]+)")
    assert over_the_air == pytest.approx(ideal, abs=0.03)
    assert "would not sample the posterior" in text
    assert numbers(r"([\d.]+) of the exact variance") == pytest.approx([1.1, 1.1], abs=0.2)
    assert pictures == 3
