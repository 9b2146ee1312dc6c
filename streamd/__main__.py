"""The `streamd` command's entry. A hotkey's command is sent before anything slow is imported."""

import sys

from streamd.dictation import control
from streamd.errors import StreamdError


def main() -> None:
    match sys.argv[1:]:
        case ["dictate", verb] if verb in control.VERBS:
            try:
                print(control.send(verb))
            except StreamdError as error:
                sys.exit(f"streamd: error: {error}")
        case _:
            from streamd import cli

            cli.main()


if __name__ == "__main__":
    main()
