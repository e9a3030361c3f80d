"""The public surface is what api.txt says. To add what is new to the list: QUOIT_WRITE_API=1 test.sh -k surface"""

import ast
import inspect
import os
import queue
from pathlib import Path

import quoit

LIST = Path(__file__).parents[1] / "api.txt"


def declarations():
    """The package's classes and aliases as its sources and stubs declare them. Stubtest ties those to the module."""
    package = Path(quoit.__file__).parent
    nodes = [node for source in package.glob("*.py*") for node in ast.parse(source.read_text()).body]
    classes = {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}
    aliases = [
        node for node in nodes if isinstance(node, ast.AnnAssign) and ast.unparse(node.annotation) == "TypeAlias"
    ]
    return classes, aliases


def function(owner, node):
    """A line for each parameter, so that a new optional one breaks no line."""
    name, arguments = f"{owner}.{node.name}", node.args
    kind = "property" if node.decorator_list else "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parameters = [(f"#{place}", *pair) for place, pair in enumerate(zip(positional, defaults, strict=True))]
    parameters = parameters if owner == "quoit" else parameters[1:]
    parameters += [("keyword", *pair) for pair in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)]
    required = ", ".join(parameter.arg for _, parameter, default in parameters if default is None)
    yield f"{kind} {name}{'' if kind == 'property' else f'({required})'} -> {ast.unparse(node.returns)}"
    for place, parameter, default in parameters:
        yield f"    {name} {place} {ast.unparse(parameter)}" + (f" = {ast.unparse(default)}" if default else "")
    if arguments.kwarg:
        yield f"    {name} **{ast.unparse(arguments.kwarg)}"


def surface():
    classes, aliases = declarations()
    yield from sorted(f"alias {node.target.id} = {ast.unparse(node.value)}" for node in aliases)
    for name in quoit.__all__:
        if inspect.isfunction(getattr(quoit, name)):
            yield from function("quoit", ast.parse(inspect.getsource(getattr(quoit, name))).body[0])
            continue
        yield f"class {name}"
        hidden = []
        for base in inspect.getmro(getattr(quoit, name))[1:-1]:
            if base.__module__ == "quoit._quoit":
                hidden.append(base.__name__)
            # A ShutDown is a queue.ShutDown only where Python has that.
            elif base is not getattr(queue, "ShutDown", None):
                yield f"    {name} is a {base.__module__}.{base.__name__}"
        for node in [node for owner in (name, *hidden) for node in classes[owner].body]:
            if isinstance(node, ast.AnnAssign):
                yield f"field {name}.{node.target.id}: {ast.unparse(node.annotation)}"
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                public = ["__aiter__", "__await__", "__enter__", "__iter__"] + ["__init__"] * (name != "Ticket")
                if not node.name.startswith("_") or node.name in public:
                    yield from function(name, node)


def test_the_surface_only_grows():
    lines, recorded = list(surface()), LIST.read_text().splitlines()
    assert [line for line in recorded if line not in lines] == [], "these promises are broken"
    if os.environ.get("QUOIT_WRITE_API"):
        LIST.write_text("".join(f"{line}\n" for line in lines))
    else:
        assert [line for line in lines if line not in recorded] == [], "these are not in api.txt"


def test_nothing_else_is_public():
    # Those two are there once a test has imported them.
    names = vars(quoit).keys() - {"celery", "dramatiq"}
    assert sorted(name for name in names if not name.startswith("_")) == sorted(quoit.__all__)
