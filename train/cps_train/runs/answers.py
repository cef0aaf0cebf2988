"""What a person can say that an incident was."""

from difflib import get_close_matches
from typing import Final

from cps_edge.errors import UserError
from cps_edge.model.manifest import UNKNOWN

FALSE: Final = "false"
NEW_NORMAL: Final = "new-normal"
HARMLESS = (FALSE, NEW_NORMAL)
"""Any other answer is the name of an attack or a fault."""

_MEANINGS = {"false": FALSE, "normal": FALSE, "newnormal": NEW_NORMAL}


def read_answer(text: str) -> str:
    """One of HARMLESS however it is spelt, or else a name as it is."""
    key = "".join(filter(str.isalnum, text.casefold()))
    if key in _MEANINGS:
        return _MEANINGS[key]
    if key in ("", UNKNOWN):
        raise UserError(f"an attack cannot be called {text!r}; give it another name")
    for meant in get_close_matches(key, _MEANINGS, 1, 0.8):
        if abs(len(meant) - len(key)) < 2:
            raise UserError(f"{text!r} would be the name of an attack, and looks like {_MEANINGS[meant]}")
    return text
