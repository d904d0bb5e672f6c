"""Wrap lines to the terminal's width, since a terminal would break them inside a word."""

import re
import textwrap

# A command counts as one word: a line break inside it would be copied with it.
_COMMAND = r"(?:^|(?<=: )|(?<=^or ))(?:kubectl |(?:\S*/)?olm-upgrade |\$ ).*|\S*`[^`]*`\S*"
_WORD = re.compile(rf"( *)({_COMMAND}|[-+] \S+|\S+)")  # A + or - stays with the next word.
_COLUMN_GAP = re.compile(r"\S {2,}(?=\S)")
_MIN_COLUMN_WIDTH = 24


def wrap_text(text: str, width: int) -> str:
    """Wrap `text` to `width` columns without splitting words. A `width` of 0 disables wrapping."""
    return "\n".join(_wrap_line(line, width) for line in text.split("\n")) if width else text


def shorten_text(text: str, width: int) -> str:
    """Return the first line of `text`, truncated at a word boundary to at most `width` characters."""
    return textwrap.shorten(text.partition("\n")[0], width, placeholder=" ...", break_on_hyphens=False)


def _wrap_line(line: str, width: int) -> str:
    if len(line) <= width:
        return line
    content = line.lstrip(" ")
    margin = len(line) - len(content)
    # Align continuation lines with the last column if it is wide enough. Always indent them, to prevent spoofing.
    last_column = max((gap.end() for gap in _COLUMN_GAP.finditer(line)), default=width)
    indent = last_column if width - last_column >= _MIN_COLUMN_WIDTH else margin + 2
    rows = [" " * margin]
    for spaces, word in _WORD.findall(content):
        if len(rows[-1] + spaces + word) <= width or len(rows[-1].strip()) <= len("or"):
            rows[-1] += spaces + word
        else:
            rows.append(" " * (indent if indent + len(word) <= width else margin + 2) + word)
    return "\n".join(rows)
