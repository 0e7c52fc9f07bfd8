import re

import pytest


@pytest.mark.slow
def test_the_bad_face(run):
    text, pictures = run("bad_face")
    rates = re.findall(r"^α = 1\.\d +([\d.]+) \[", text, re.M)
    assert list(map(float, rates)) == pytest.approx([0.2, 0.5, 0.8], abs=0.05)
    heavy, light, clipped = map(float, re.findall(r"^\d +α = .* (\S+)$", text, re.M))
    assert max(light, clipped) < heavy / 10
    plain, receiver, optimizer = map(float, re.findall(r"test accuracy (0\.\d+)", text))
    assert min(receiver, optimizer) > max(0.85, plain)
    assert pictures == 3
