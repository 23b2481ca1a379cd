"""Replaces one expression in a function of another library.

A wrapper would have to switch the library's global flag around each call, which other threads and
Dynamo would see. With new code in the same function, references that were taken earlier work too.
"""

import __future__

import ast
import builtins
import inspect
from types import ModuleType


def replace_expression(module: ModuleType, path: str, old: str, new: str) -> bool:
    """Return whether it was done: other releases may lack the function, or the names in `new`."""
    function: object = module
    for name in path.split("."):
        function = getattr(function, name, None)
    if not (callable(function) and inspect.isfunction(function := inspect.unwrap(function))):
        return False
    code = function.__code__
    known = {*code.co_varnames, *code.co_cellvars, *vars(module), *vars(builtins)}
    if code.co_freevars or not _free_names(new) <= known | _free_names(old):
        return False
    try:
        lines, first_line = inspect.getsourcelines(code)
    except OSError:  # shipped without sources
        return False
    opening = "if True:\n" if lines[0][0].isspace() else "\n"  # a method is indented
    tree = ast.increment_lineno(ast.parse(opening + "".join(lines)), first_line - 2)
    replacer = _Replacer(old, new)
    replacer.visit(tree)
    if replacer.found:
        flags = code.co_flags & __future__.annotations.compiler_flag
        parts = compile(tree, code.co_filename, "exec", flags, dont_inherit=True).co_consts
        function.__code__ = next(p for p in parts if getattr(p, "co_name", "") == code.co_name)
    return replacer.found


class _Replacer(ast.NodeTransformer):
    def __init__(self, old: str, new: str) -> None:
        self.old, self.new, self.found = old, new, False

    def visit(self, node: ast.AST) -> ast.AST:
        if not (isinstance(node, ast.Name | ast.Call) and ast.unparse(node) == self.old):
            return self.generic_visit(node)
        self.found = True
        replacement = ast.parse(self.new, mode="eval").body
        for part in ast.walk(replacement):
            ast.copy_location(part, node)
        return replacement


def _free_names(expression: str) -> set[str]:
    names = [node for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return {name.id for name in names} - bound
