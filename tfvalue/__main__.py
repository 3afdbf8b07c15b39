import sys

from tfvalue.cli import main

sys.exit(main())
