import itertools

import pytest

from tfvalue import recipes
from tfvalue.errors import UsageError
from tfvalue.networks.pairings import check_pairings
from tfvalue.recipes import AGENTS, OBSERVATIONS, RECIPES, Task
from tfvalue.values import check_options


def resolve(agent=None, recipe=None, task=None, **given):
    return recipes.resolve(agent, recipe, task or Task(), given)[1]


@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent_resolves_to_allowed_options_on_every_task(agent):
    for kind, recipe in itertools.product(OBSERVATIONS, [None, "paper"]):
        task = Task(kind, continuous=agent == "naf", atari=kind in recipes.ATARI)
        options = resolve(agent, recipe, task)
        assert check_options(vars(options)) == vars(options)
        assert options.head == AGENTS[agent].get("head", "q")
        check_pairings(options, task.continuous)


def test_the_default_agent_suits_the_actions_or_the_recipe():
    assert resolve(task=Task(continuous=True)).head == "naf"
    assert resolve().head != "naf"
    for name, (agent, settings) in RECIPES.items():
        assert recipes.resolve(None, name, Task(), {})[0] == agent
        assert settings.items() <= vars(resolve(recipe=name)).items()


def test_the_user_outranks_the_recipe_which_outranks_the_defaults():
    pixels = Task("pixels", atari=True)
    assert resolve("iqn", "paper", pixels).num_taus == 64
    assert resolve("iqn", "paper", pixels).frame_stack == 4
    assert resolve("iqn", "paper", pixels, num_taus=5).num_taus == 5
    assert resolve("iqn", dueling=True).dueling
    assert not resolve("rainbow", noisy=False).noisy


def test_options_imply_others_unless_those_are_given():
    assert resolve(target_update_period=50).target_update_rate == 1
    assert resolve(target_update_period=50, target_update_rate=0.5).target_update_rate == 0.5
    assert resolve(task=Task("pixels"), target_update_rate=0.1).target_update_period == 1
    assert resolve(steps=50_000, epsilon_decay_share=0.1).epsilon_decay_steps is None
    assert resolve("naf", task=Task(continuous=True), head_model="a.keras").peak_reach == 1
    assert resolve(steps=100).warmup_steps <= 10
    assert resolve(steps=100, warmup_steps=70).warmup_steps == 70
    assert resolve(task=Task(observation_bytes=10**6)).replay_capacity < 10_000
    assert resolve(recurrent=True).recurrent == "lstm"
    assert resolve("iqn", "paper", optimizer="sgd").optimizer_kwargs is None
    assert resolve("dqn", model="a.keras").model_role == "q_network"
    assert resolve("iqn", model="a.keras").model_role == "torso"


def test_the_noise_stretches_over_long_runs_and_reaches_an_end_that_was_asked_for():
    def half_life(recipe=None, **given):
        return resolve("naf", recipe, task=Task(continuous=True), **given).noise_half_life

    assert [half_life(steps=steps) for steps in (1, 900, 5_000, 10_000)] == [1, 600, 3_200, 3_200]
    assert half_life(steps=100_000) == 25_000
    assert half_life(steps=100_000, noise_end=0.1, noise_half_life=70) == 70
    assert half_life(noise_end=0.1) is None
    assert half_life("paper") is half_life("metarl") is None


def test_naf_favours_recent_steps_only_with_many_environments():
    many, instance = Task(continuous=True), Task(continuous=True, fixed_num_envs=1)
    assert resolve(task=many).recency == 10
    assert resolve(task=many, num_envs=7).recency == resolve(task=instance).recency == 1
    assert resolve(task=instance, recency=3).recency == 3


def test_wide_gaps_and_their_returns_come_together_and_only_for_the_plain_q_head():
    def chosen(*arguments, **given):
        options = resolve(*arguments, **given)
        return options.advantage_learning, options.n_step, options.gamma

    assert chosen() == chosen("dueling-dqn") == (0.9, 2, 0.995)
    assert chosen(model="a.keras", advantage_learning=0.5) == (0.5, 2, 0.995)
    others = [chosen(name) for name in ("iqn", "c51", "r2d2")]
    others += [chosen(munchausen=True), chosen(model="a.keras"), chosen(advantage_learning=0)]
    assert {*others, chosen(noisy=True), chosen(task=Task(has_mask=True))} == {(0, 5, 0.99)}
    assert chosen("dqn", "paper") == (0, 1, 0.99)


def test_recency_gives_way_to_priorities_logged_steps_and_the_paper():
    assert resolve().recency == resolve("iqn").recency > 1
    others = resolve("rainbow"), resolve("dqn", "paper"), resolve(task=Task(has_logged_steps=True))
    assert {options.recency for options in (*others, resolve(replay=print))} == {1}


def test_only_the_paper_keeps_nafs_peak_within_the_bounds():
    continuous = Task(continuous=True)
    assert resolve("naf", "paper", continuous).peak_reach == 1 < resolve(task=continuous).peak_reach


def test_few_environments_make_as_many_updates_in_fewer_rounds():
    def pace(*arguments, **given):
        options = resolve(*arguments, **given)
        return options.train_every, options.updates_per_train

    assert pace() == pace(num_envs=1, train_every=1) == (1, 1)
    assert pace(num_envs=4) == pace(task=Task(fixed_num_envs=1)) == (8, 8)
    assert (pace("iqn"), pace("iqn", num_envs=1)) == ((2, 1), (8, 4))
    assert pace("naf", "paper", Task(continuous=True)) == (1, 1)
    assert pace(task=Task("pixels"), num_envs=1) == (4, 1)


def test_updates_overlap_the_steps_of_many_environments_when_every_step_has_one():
    assert resolve().overlap
    assert resolve("iqn", task=Task("ram", atari=True)).overlap
    assert resolve(task=Task(fixed_num_envs=16)).overlap
    assert resolve(num_envs=1, overlap=True).overlap
    assert not resolve(overlap=False).overlap
    assert not resolve(num_envs=4).overlap
    assert not resolve(train_every=9).overlap
    assert not resolve(task=Task("pixels")).overlap
    assert not resolve("btr", "paper").overlap


def test_an_environment_object_fixes_the_number_of_copies():
    assert resolve("btr", "paper", Task(fixed_num_envs=3)).num_envs == 3
    with pytest.raises(UsageError, match="environment object has 3"):
        resolve(task=Task(fixed_num_envs=3), num_envs=4)
