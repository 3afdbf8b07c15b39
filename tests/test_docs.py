"""Holds the README and docs/ to the code.

A page's Python blocks run in order, in one namespace and an empty folder, on small budgets. A block
that cannot run must say so to its reader, in a first line like `# Not run: needs a cluster.`
"""

import ast
import contextlib
import dataclasses
import io
import itertools
import re
import shlex
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest

import tfvalue
from tfvalue import recipes, values
from tfvalue.cli import commands
from tfvalue.cli.parser import make_parser
from tfvalue.errors import UsageError
from tfvalue.reference import options_reference
from tfvalue.study import runner
from tfvalue.study.plan import read_study

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "tfvalue"
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
NOT_RUN = re.compile(r"# Not run: \w")
COMMAND = re.compile(r"(?:^|\$ |&& |uv run |python3? -m )tfvalue (.*)")
FLAG = re.compile(r"--[\w-]+")
MOST_STEPS = 160
MOST_EPISODES = 2
MOST_TURNS = 50  # of a `range`, so that a page's own training loop is short too
# Other pages train built-in parts, which other tests compile. The plain graph starts sooner.
PAGES_UNDER_XLA = ("README", "architecture", "replay", "tf-agents")


class Block(NamedTuple):
    line: int
    source: str


def blocks(page, *languages):
    text = page.read_text(encoding="utf-8")
    return [
        Block(text.count("\n", 0, fence.start(3)), re.sub(f"(?m)^{fence[1]}", "", fence[3]))
        for fence in FENCE.finditer(text)
        if fence[2] in languages
    ]


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def pages_with(*languages):
    pages = [page for page in PAGES if blocks(page, *languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def small_budgets(page, monkeypatch):
    """Examples run as they are written, but stop early."""
    resolve, train, evaluate = recipes.resolve, tfvalue.Trainer.train, tfvalue.Trainer.evaluate

    def resolve_small(*arguments):
        name, options = resolve(*arguments)
        limits = {"steps": MOST_STEPS, "warmup_steps": MOST_STEPS // 2, "replay_capacity": 10_000}
        capped = {option: min(getattr(options, option), most) for option, most in limits.items()}
        if page.stem not in PAGES_UNDER_XLA and options.jit_compile is None:
            capped["jit_compile"] = False
        return name, dataclasses.replace(options, **capped)

    def train_briefly(self, steps=None, callbacks=()):
        left = max(self.options.steps - self.step, 0) if steps is None else steps
        return train(self, min(left, MOST_STEPS), callbacks)

    def evaluate_briefly(self, episodes=MOST_EPISODES, *arguments, **keywords):
        return evaluate(self, min(episodes, MOST_EPISODES), *arguments, **keywords)

    def read_first_run(source):
        study = read_study(source)
        run = study.runs[0]
        short = dataclasses.replace(run, options=run.options | {"steps": MOST_STEPS})
        return dataclasses.replace(study, runs=[short])

    monkeypatch.setattr(recipes, "resolve", resolve_small)
    monkeypatch.setattr(tfvalue.Trainer, "train", train_briefly)
    monkeypatch.setattr(tfvalue.Trainer, "evaluate", evaluate_briefly)
    monkeypatch.setattr(runner, "read_study", read_first_run)


@pages_with("python")
def test_python_examples_run(page, small_budgets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__", "range": lambda *limits: range(*limits)[:MOST_TURNS]}
    for line, source in blocks(page, "python"):
        code = compile("\n" * line + source, page, "exec")  # tracebacks point into the page
        if not NOT_RUN.match(source):
            exec(code, namespace)
    studies = [each for each in namespace.values() if isinstance(each, runner.StudyResult)]
    assert not any(study.failures for study in studies)  # which are reported, not raised


def shell_commands(source):
    """The arguments of each `tfvalue` command."""
    for line in source.replace("\\\n", " ").splitlines():
        if not line.startswith("#") and (command := COMMAND.search(line)):
            words = shlex.split(command[1], comments=True)
            yield list(itertools.takewhile(lambda word: word[0] not in "&|>", words))


def check_command(words):
    if {"--help", "--version"} & set(words):
        words = [word for word in words if not word.startswith("--")]
        assert not words or hasattr(commands, words[0])
        return
    arguments = make_parser().parse_args(words)
    options = commands._options(arguments) if "set" in arguments else {}
    if arguments.command == "train":
        recipes.resolve(arguments.agent, arguments.recipe, recipes.Task(), options)


def check_synopsis(words):
    """A line like `train ENV [--steps N]` has no values to check, but its flags must exist."""
    with contextlib.redirect_stdout(io.StringIO()) as usage, pytest.raises(SystemExit, match="0"):
        make_parser().parse_args([words[0], "--help"])
    assert set(FLAG.findall(" ".join(words))) <= set(FLAG.findall(usage.getvalue()))


@pages_with("sh", "bash", "console", "")
def test_shell_examples_parse(page):
    for block in blocks(page, "sh", "bash", "console", ""):
        for words in shell_commands(block.source):
            is_synopsis = any(word.startswith("[") for word in words)
            (check_synopsis if is_synopsis else check_command)(words)


@pytest.mark.parametrize(
    "line",
    [
        "tfvalue trian CartPole-v1",
        "$ tfvalue train CartPole-v1 --agent iqm  # a comment",
        "pip install . && uv run tfvalue train CartPole-v1 \\\n --set n_stpe=3",
        "python -m tfvalue resume runs/a --steps -1 > log",
    ],
)
def test_a_wrong_shell_example_is_caught(line):
    (words,) = shell_commands(line)
    with pytest.raises((SystemExit, UsageError)):
        check_command(words)


@pages_with("toml")
def test_toml_examples_are_studies_or_configs(page):
    for block in blocks(page, "toml"):
        table = tomllib.loads(block.source)
        if "envs" in table:
            read_study(table)
        else:
            agent, recipe = table.pop("agent", None), table.pop("recipe", None)
            recipes.resolve(agent, recipe, recipes.Task(), values.check_options(table))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_options_page_is_current():
    page = (ROOT / "docs" / "options.md").read_text(encoding="utf-8")
    assert page == options_reference(), "Run: python -m tfvalue options > docs/options.md"


def imports(file):
    """Dotted names that a file imports, in functions too, or reaches as `tfvalue.name`."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                assert level == 0, f"{file} has a relative import"
                yield from (f"{module}.{alias.name}" for alias in names)
            case ast.Attribute(value=ast.Name(id="tfvalue"), attr=name) if name in tfvalue._HOMES:
                yield f"tfvalue.{tfvalue._HOMES[name]}"


def test_imports_point_down_the_table_in_the_architecture_page():
    tree = prose(ROOT / "docs" / "architecture.md").split("\n## ")[1]
    order = re.findall(r"`(\w+)/?`", "".join(re.findall(r"^\| (.*?) \|", tree, re.MULTILINE)))
    files = [file for file in PACKAGE.rglob("*.py") if not file.match("tfvalue/__*__.py")]
    parts = {file: Path(file.relative_to(PACKAGE).parts[0]).stem for file in files}
    assert sorted(order) == sorted(set(parts.values()))

    wrong = []
    for file, part in parts.items():
        above = [["tfvalue", name] for name in order[: order.index(part)]]
        for name in imports(file):
            path = name.split(".")
            if path[:2] in above or (path[0] == "tf_agents" and part != "tfagents"):
                wrong.append(f"{file.relative_to(ROOT)} imports {name}")
    assert wrong == []
