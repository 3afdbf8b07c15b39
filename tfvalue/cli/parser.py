"""The command's arguments. Nothing here loads TensorFlow."""

import argparse
from typing import NoReturn

import tfvalue
from tfvalue.export import FORMATS
from tfvalue.recipes import AGENTS, RECIPE_NAMES


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def make_parser() -> Parser:
    parser = Parser(prog="tfvalue", description=tfvalue.__doc__)
    parser.add_argument("--version", action="version", version=tfvalue.__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, help: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=help, description=help, allow_abbrev=False)

    def run_command(name: str, help: str, takes_best: bool = True) -> argparse.ArgumentParser:
        added = command(name, help)
        added.add_argument("folder", metavar="DIR", help="a run folder")
        _add_loading(added, takes_best)
        return added

    train = command("train", "Train an agent, score it and export it.")
    train.add_argument("env", metavar="ENV", help="a Gymnasium id, or module:id for your own")
    train.add_argument("--agent", metavar="NAME", help=", ".join(AGENTS))
    train.add_argument("--steps", metavar="N", help="environment steps")
    train.add_argument("--seed", metavar="S")
    train.add_argument("--out", metavar="DIR", help="a new folder (default: under runs/)")
    train.add_argument("--model", metavar="FILE", help="your own .keras or .h5 model")
    _add_trust(train)
    train.add_argument("--recipe", metavar="NAME", help=", ".join(RECIPE_NAMES))
    train.add_argument("--config", metavar="FILE.toml", help="options; the command line wins")
    train.add_argument("--transitions", metavar="FILE.npz", help="logged steps to start from")
    _add_set(train)

    resume = run_command("resume", "Go on training from the last checkpoint.", takes_best=False)
    resume.add_argument("--steps", metavar="N", help="a new total budget")
    _add_set(resume)

    evaluate = run_command("evaluate", "Score a run's agent.")
    evaluate.add_argument("--episodes", metavar="N", default="20")
    evaluate.add_argument("--seed", metavar="S", help="of the first episode")
    evaluate.add_argument("--json", action="store_true", help="print the result as JSON")

    export = run_command("export", "Write a run's greedy policy, checked against the agent.")
    export.add_argument("target", metavar="TARGET")
    export.add_argument("--format", choices=FORMATS, help="default: by the target's suffix")

    plot = command("plot", "Draw learning curves, or one run's return distributions.")
    plot.add_argument("folders", metavar="DIR", nargs="+")
    plot.add_argument("--out", metavar="FILE", default="plot.png")
    plot.add_argument("--metric", default="return", help="a column of the log, or evaluation")
    plot.add_argument("--distribution", action="store_true", help="returns at a first observation")
    _add_loading(plot, takes_best=True)

    record = run_command("record", "Film a run's agent.")
    record.add_argument("--out", metavar="FILE", help="a .gif or .mp4 (default: DIR/episode.gif)")
    record.add_argument("--episodes", metavar="N", default="1")
    record.add_argument("--max-frames", metavar="N", help="where filming stops")

    study = command("study", "Run environments x agents x options x seeds, and report.")
    study.add_argument("file", metavar="STUDY.toml")
    study.add_argument("--out", metavar="DIR", required=True)
    study.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler")
    study.add_argument("--workers", metavar="N", type=int, help="local processes")

    command("options", "List every option.")
    return parser


def _add_loading(parser: argparse.ArgumentParser, takes_best: bool) -> None:
    parser.add_argument("--env", help="the environment's id, if the run cannot make it")
    _add_trust(parser)
    parser.set_defaults(best=False)
    if takes_best:
        parser.add_argument("--best", action="store_true", help="the best agent, not the latest")


def _add_set(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        metavar="OPTION=VALUE",
        nargs="+",
        action="extend",
        default=[],
        help="any of `tfvalue options`",
    )


def _add_trust(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trust-model", action="store_true", help="let a model file run its code")
