import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

from tfvalue.errors import UsageError
from tfvalue.options import FIELDS, Options
from tfvalue.reference import options_reference
from tfvalue.values import check_options, merge, parse_assignments, read_toml


@pytest.mark.parametrize(
    ("name", "spellings", "value"),
    [
        ("steps", ["1e5", "100_000", " 100000 ", "100000.0", 1e5, np.int64(100_000)], 100_000),
        ("gamma", ["1", 1, np.float32(1)], 1.0),
        ("double", ["true", "True", "YES", "on", 1, np.True_], True),
        ("hidden", ["64,32", "[64, 32]", "(64, 32)", "64x32", "64 32", [64.0, 32]], (64, 32)),
        ("hidden", ["64", "(64,)", 64, np.array([64])], (64,)),
        ("clip_norm", ["none", "None", "null", None], None),
        ("recurrent", ["GRU", "gru"], "gru"),
        ("risk", ["cvar:0.25", "CVaR: .25"], "cvar:0.25"),
        ("env_kwargs", ["{a = true}", '{"a": true}', "{'a': True}", {"a": True}], {"a": True}),
    ],
)
def test_spellings_give_one_value(name, spellings, value):
    for spelling in spellings:
        checked = check_options({name: spelling})[name]
        assert (checked, type(checked)) == (value, type(value))


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("learningrate=1", "Did you mean 'learning_rate'"),
        ("qqq=1", "`tfvalue options` lists them"),
        ("steps", "OPTION=VALUE"),
        ("steps=1.5", "whole number"),
        ("steps=100,000", "whole number"),
        ("steps=1e30", "at most 1e"),
        ("gamma=nan", "a number"),
        ("gamma=0,99", "a number"),
        ("gamma=99", "at most 1"),
        ("double=maybe", "true or false"),
        ("hidden=64,0", "at least 1"),
        ("loss=hubert", "Did you mean 'huber'"),
        ("risk=cvar:25", "at most 1"),
        ("risk=var:0.5", "Did you mean 'cvar'"),
        ("env_kwargs=a", "a table"),
    ],
)
def test_a_wrong_value_gets_its_cause(assignment, message):
    with pytest.raises(UsageError, match=message):
        parse_assignments([assignment])


@pytest.mark.parametrize("options", [{"steps": True}, {"hidden": []}, {"learning_rate": (1, 2)}])
def test_a_wrong_python_value_is_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        check_options(options)


@hypothesis.settings(max_examples=300)
@hypothesis.given(
    strategies.sampled_from(list(FIELDS)), strategies.text("019.,e-[]{}=:' a", max_size=6)
)
def test_any_text_is_refused_in_one_line_or_settles(name, text):
    try:
        checked = check_options({name: text})
    except UsageError as error:
        assert "\n" not in str(error)
    else:
        assert check_options(checked) == checked


def test_tables_merge_key_by_key(tmp_path):
    path = tmp_path / "a.toml"
    path.write_bytes(b"steps = 1e5 # many\r\n\r\n[env_kwargs]\r\na = 1\r\nb = 2\r\n")
    given = parse_assignments(["env_kwargs.b=False", "env_kwargs.c = 8x8"])
    assert merge(check_options(read_toml(path)), given) == {
        "steps": 100_000,
        "env_kwargs": {"a": 1, "b": False, "c": "8x8"},
    }
    path.write_text("steps = 5\nagent = iqn\n")
    with pytest.raises(UsageError, match="line 2"):
        read_toml(path)


def test_every_default_is_allowed_and_in_the_reference():
    defaults, reference = vars(Options()), options_reference()
    assert check_options(defaults) == defaults
    assert [name for name in FIELDS if reference.count(f"| `{name}` |") != 1] == []
