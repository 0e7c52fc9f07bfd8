import dataclasses
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.service import toy
from tff_air import service
from tff_air.service import catalogue, fields, wire
from tff_air.service.roster import Offer

GOOD = {"name": "a", "service": "rules", "features": ["x"], "target": "y"}
ANY_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.just(10**400)
    | st.floats()
    | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"service": "trees"}, "`service` must be one of rules, neural"),
        ({"features": "xz"}, "must be a list"),
        ({"features": ["x", "y"]}, "different columns"),
        ({"quorom": 3}, "found 'quorom'"),
        ({"quorum": True}, "`quorum` must be a whole number"),
        ({"deadline_seconds": float("nan")}, "`deadline_seconds` must be a number"),
        ({"options": {"num_sets": 4}}, "3, 5 or 7"),
        ({"options": {"alpha": 1.5}}, "found 'alpha'"),
        ({"service": "neural", "options": {"classes": 1}}, "at least 2"),
        ({"guard_differences": True, "participants": 5}, "leave `participants` out"),
        ({"guard_differences": 1}, '`guard_differences` must be "auto", true or false, found 1'),
    ],
)
def test_a_mistake_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        fields.build(service.ProcessSettings, GOOD | change)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.data(), ANY_JSON)
def test_any_json_in_any_field_is_refused_or_survives_storage(data, value):
    kinds = service.ProcessSettings, Offer, catalogue.NeuralOptions, catalogue.RuleOptions
    kind = data.draw(st.sampled_from(kinds))
    name = data.draw(st.sampled_from([field.name for field in dataclasses.fields(kind)]))
    try:
        made = fields.build(kind, (GOOD if kind is kinds[0] else {}) | {name: value})
    except ValueError:
        return
    assert fields.build(kind, json.loads(wire.to_json(dataclasses.asdict(made)))) == made


def test_no_process_goes_below_the_minimum_cohort(serve):
    operator = serve(min_cohort=4).operator()
    for change in {"quorum": 3}, {"participants": 3}:
        with pytest.raises(service.Refusal, match="must be at least the"):
            operator.start(toy.settings("toy", **change))
    with pytest.raises(ValueError, match="`min_cohort` must be"):
        service.Limits(min_cohort=1)


def test_starting_again_gives_the_same_process_unless_the_settings_differ(server):
    operator = server.operator()
    assert operator.start(toy.settings("toy")) == server.start(toy.settings("toy")) == 1
    with pytest.raises(service.Refusal, match="with other settings"):
        operator.start(toy.settings("toy", quorum=4))


def test_a_file_of_processes(tmp_path):
    path = tmp_path / "processes.json"
    for content, count in (GOOD, 1), ([GOOD, GOOD | {"name": "b"}], 2):
        path.write_text(json.dumps(content), encoding="utf-8-sig")
        assert len(service.read_processes(path)) == count
    path.write_text('[{"name": "a"}]')
    with pytest.raises(ValueError, match=r"processes\.json .* `service` is missing"):
        service.read_processes(path)
