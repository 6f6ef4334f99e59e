"""The `skiff` command."""

import os
import signal
import sys

from . import _chat, _skiff


def main() -> int:
    if sys.argv[1:2] == ["chat"]:
        return _chat.main(sys.argv[2:])
    # Python's own handler would wait for the command to end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    status = _skiff.run_command([os.fsencode(argument) for argument in sys.argv[1:]])
    if sys.argv[1:] in (["--help"], ["-h"]):
        print("`skiff chat FOLDER` talks to an exported language model.")
    return status


if __name__ == "__main__":
    sys.exit(main())
