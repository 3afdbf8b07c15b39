"""The `tfvalue` command."""

import sys
from collections.abc import Sequence

from tfvalue.cli import commands
from tfvalue.cli.parser import make_parser
from tfvalue.errors import TfvalueError, UsageError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    try:
        return getattr(commands, arguments.command)(arguments) or 0
    except TfvalueError as error:
        print(f"tfvalue: {' '.join(str(error).split())}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
