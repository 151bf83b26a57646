import sys

from jglmm.cli import main

sys.exit(main())
