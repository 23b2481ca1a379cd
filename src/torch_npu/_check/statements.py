"""Splits a source file into statements, so that ignores and baselines outlast reformatting."""

import contextlib
import functools
import linecache
import tokenize
from collections.abc import Iterator
from typing import NamedTuple

_LAYOUT = (tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER)


class Statement(NamedTuple):
    lines: range = range(0)
    #: On one line, without comments.
    code: str = ""
    #: Those inside it, and on lines of their own just before it, with their line numbers.
    comments: tuple[tuple[int, str], ...] = ()


def statement_at(file: str, line: int) -> Statement:
    """An empty one where the source is not at hand."""
    return _by_line(file).get(line, Statement())


@functools.cache
def _by_line(file: str) -> dict[int, Statement]:
    return {line: statement for statement in statements_of(file) for line in statement.lines}


def statements_of(file: str) -> Iterator[Statement]:
    tokens: list[tokenize.TokenInfo] = []
    comments: list[tuple[int, str]] = []
    # Python reports a syntax error better, if the program gets that far.
    with contextlib.suppress(SyntaxError, tokenize.TokenError):
        for token in tokenize.generate_tokens(iter(linecache.getlines(file)).__next__):
            if token.type == tokenize.COMMENT:
                comments.append((token.start[0], token.string))
            elif token.type == tokenize.NEWLINE and tokens:
                lines = range(tokens[0].start[0], token.start[0] + 1)
                yield Statement(lines, _join(tokens), tuple(comments))
                tokens, comments = [], []
            elif token.type not in _LAYOUT:
                tokens.append(token)


def _join(tokens: list[tokenize.TokenInfo]) -> str:
    ends = [tokens[0].start, *(token.end for token in tokens)]
    return "".join(" " * (t.start != end) + t.string for t, end in zip(tokens, ends, strict=False))
