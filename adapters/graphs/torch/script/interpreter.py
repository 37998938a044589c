"""Follows the statements of TorchScript's code. Operations are handed to a table."""

import ast
from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec import Struct

from .... import limits
from ....errors import RefusedError, ShapeError, UnsupportedError
from ....formats.containers.checkpoint import Data, Instance
from ....formats.weights.layers import join

_NAMESPACES = ("torch", "ops", "__torch__", "CONSTANTS")
# These only object to a batch too small to train on, and do so with sizes that may not be known yet.
_SIZE_CHECKS = ("_verify_batch_size", "_verify_spatial_size")
_GRAD_MODE = "__torch__.torch.autograd.grad_mode"
_NAMED_CONSTANTS = {"inf": float("inf"), "nan": float("nan")}


class Host(Protocol):
    """What the interpreter leaves to its user: tensors."""

    def operate(
        self, name: str, arguments: list[Data], keywords: dict[str, Data], by_torch: bool
    ) -> Data: ...
    def truth(self, value: Data, asserted: bool | None = None) -> bool: ...
    def count(self, value: Data) -> int: ...
    def now(self, handle: Data) -> Data: ...
    def load(self, stored: Data) -> Data: ...
    def store(self, stored: Data, value: Data) -> None: ...


class _Dotted(Struct, frozen=True):
    name: str


class _Method(Struct, frozen=True):
    owner: Instance
    definition: ast.FunctionDef


class Code:
    """The definitions in a file's code, parsed as they are needed."""

    def __init__(self, sources: Mapping[str, bytes]) -> None:
        self._sources = sources
        self._modules: dict[str, dict[str, ast.FunctionDef]] = {}
        self._hooked: set[str] = set()
        self.named_tuples: set[str] = set()
        self.of_torch: set[ast.FunctionDef] = set()  # those of torch's own layers

    def find(self, module: str, name: str) -> ast.FunctionDef | None:
        """A function, or a method as `Class.method`."""
        if module not in self._modules:
            found = self._modules[module] = {}
            for node in ast.parse(self._sources.get(module, b"")).body:
                members = node.body if isinstance(node, ast.ClassDef) else [node]
                prefix = f"{node.name}." if isinstance(node, ast.ClassDef) else ""
                if any(map(_lists_hooks, members)):
                    self._hooked.add(f"{module}.{prefix[:-1]}")
                if isinstance(node, ast.ClassDef) and "NamedTuple" in map(ast.unparse, node.bases):
                    self.named_tuples.add(f"{module}.{node.name}")
                found |= {prefix + x.name: x for x in members if isinstance(x, ast.FunctionDef)}
            if module.startswith("__torch__.torch.") and not module.startswith("__torch__.torch.nn.utils"):
                self.of_torch.update(found.values())
        return self._modules[module].get(name)

    def method(self, owner: Instance, name: str) -> ast.FunctionDef | None:
        return self.find(owner.kind.module, f"{owner.kind.name}.{name}")

    def has_hooks(self, owner: Instance) -> bool:
        """A caller's code calls its children's hooks, but none calls the outermost module's."""
        return self.method(owner, "forward") is not None and str(owner.kind) in self._hooked


def _lists_hooks(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign([ast.Name("__forward_hooks__" | "__forward_pre_hooks__")], ast.List([_, *_])):
            return True
    return False


class Interpreter:
    """Runs nothing of Python's: it walks syntax trees, and only plain data and stand-ins pass through it."""

    def __init__(self, code: Code, constants: Data, host: Host, spend: Callable[[], None]) -> None:
        self._code, self._constants, self._host, self._spend = code, constants, host, spend
        self.place = ""  # the path of the module whose code is running
        self._stack: list[ast.FunctionDef] = []
        self._paths: dict[Instance, str] = {}

    def call(self, function: ast.FunctionDef, arguments: list[Data], keywords: Mapping[str, Data]) -> Data:
        self._stack.append(function)
        limits.NESTING.check(len(self._stack), "the TorchScript code")
        names = [argument.arg for argument in function.args.args]
        defaults = [self._value(default, {}) for default in function.args.defaults]
        scope = dict(zip(names[::-1], defaults[::-1], strict=False)) | dict(
            zip(names, arguments, strict=False)
        )
        scope |= keywords
        self._block(function.body, scope)
        self._stack.pop()
        return scope.get("return")

    def _block(self, statements: list[ast.stmt], scope: dict[str, Data]) -> None:
        for statement in statements:
            match statement:
                case (
                    ast.Assign(targets=[target], value=value)
                    | ast.AnnAssign(target=target, value=ast.expr() as value)
                ):
                    self._assign(target, self._value(value, scope), scope)
                case ast.If(test=test, body=body, orelse=otherwise):
                    is_true = self._host.truth(self._value(test, scope), _asserted(body, otherwise))
                    self._block(body if is_true else otherwise, scope)
                case ast.For(target=target, iter=ast.Call(func=ast.Name("range"), args=[count]), body=body):
                    turns = self._host.count(self._value(count, scope))
                    limits.SCRIPT_STEPS.check(turns * (1 + len(body)), "a loop of the TorchScript code")
                    for index in range(turns):
                        self._spend()
                        self._assign(target, index, scope)
                        self._block(body, scope)
                case ast.While(test=test, body=body):
                    while "return" not in scope and self._host.truth(self._value(test, scope)):
                        self._block(body, scope)
                case ast.With(items=[item], body=body) if self._value(item.context_expr, scope) == _Dotted(
                    _GRAD_MODE
                ):
                    self._block(body, scope)
                case ast.Return(value=ast.expr() as value):
                    scope["return"] = self._value(value, scope)
                case ast.Expr(value=value):
                    self._value(value, scope)
                case ast.Pass():
                    pass
                case _:
                    raise UnsupportedError(f"a `{type(statement).__name__.lower()}` statement")
            if "return" in scope:
                return

    def _assign(self, target: ast.expr, value: Data, scope: dict[str, Data]) -> None:
        match target:
            case ast.Name(name):
                scope[name] = value
            case ast.Tuple(targets):
                items = [value] * len(targets) if isinstance(value, RefusedError) else value
                if len(items) != len(targets):
                    raise ShapeError(f"it unpacks {len(items)} values into {len(targets)} names")
                for inner, item in zip(targets, items, strict=True):
                    self._assign(inner, item, scope)
            case ast.Attribute(value=owner, attr=name):
                self._host.store(self._value(owner, scope).attributes[name], value)
            case _:
                raise UnsupportedError(f"an assignment to `{ast.unparse(target)}`")

    def _value(self, node: ast.expr, scope: dict[str, Data]) -> Data:
        self._spend()
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in scope:
                return scope[name]
            case ast.Name(name):
                return _NAMED_CONSTANTS.get(name, _Dotted(name))
            case ast.List(items):
                return [self._value(item, scope) for item in items]
            case ast.Tuple(items):
                return tuple(self._value(item, scope) for item in items)
            case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
                return {
                    self._value(k, scope): self._value(v, scope)
                    for k, v in zip(keys, values, strict=True)
                    if k
                }
            case ast.UnaryOp(ast.USub(), operand):
                return self._operate("neg", [self._value(operand, scope)], {})
            case ast.Subscript(value=holder, slice=index):
                return self._operate(
                    "__getitem__", [self._value(holder, scope), self._value(index, scope)], {}
                )
            case ast.Attribute(value=owner, attr=name):
                return self._attribute(self._value(owner, scope), name)
            case ast.Call(func=ast.Name("annotate"), args=[ast.Name("number" | "int"), value]):
                return self._operate("implicit", [self._value(value, scope)], {})
            case ast.Call(func=ast.Name("annotate" | "unchecked_cast"), args=[_, value]):
                return self._value(value, scope)
            case ast.Call(func=ast.Name("isinstance"), args=[value, ast.Name("Tensor")]):
                return self._operate("is_tensor", [self._value(value, scope)], {})
            case ast.Call(func=ast.Name("uninitialized")):
                return None
            case ast.Call(func=function, args=arguments, keywords=keywords):
                named = {
                    keyword.arg: self._value(keyword.value, scope) for keyword in keywords if keyword.arg
                }
                return self._apply(
                    self._value(function, scope), [self._value(x, scope) for x in arguments], named
                )
        raise UnsupportedError(f"the expression `{ast.unparse(node)[:60]}`")

    def _attribute(self, owner: Data, name: str) -> Data:
        if owner == _Dotted("CONSTANTS"):
            return self._host.load(self._constants[int(name[1:])])
        if isinstance(owner, _Dotted):
            return _Dotted(f"{owner.name}.{name}")
        if not isinstance(owner, Instance):
            raise UnsupportedError(f"the attribute `{name}` of a value")
        if name == "training":
            return False
        if name in owner.attributes:
            if isinstance(child := owner.attributes[name], Instance):
                self._paths[child] = join(self._paths.get(owner, ""), name)
            return self._host.load(child)
        if method := self._code.method(owner, name):
            return _Method(owner, method)
        raise UnsupportedError(
            f"`{name}` of {owner.kind}, whose state is not stored plainly (a quantised module, say)"
        )

    def _call_method(self, method: _Method, arguments: list[Data], keywords: dict[str, Data]) -> Data:
        outer = self.place
        self.place = self._paths.get(method.owner, outer)
        try:
            result = self.call(method.definition, [method.owner, *arguments], keywords)
        except RefusedError as error:
            self._note_place(error)
            raise
        self.place = outer
        return result

    def _apply(self, function: Data, arguments: list[Data], keywords: dict[str, Data]) -> Data:
        if isinstance(function, _Method):
            return self._call_method(function, arguments, keywords)
        module, _, name = function.name.rpartition(".")
        if module.startswith(_GRAD_MODE):  # the making of a `torch.no_grad()`, which changes no number
            return _Dotted(_GRAD_MODE)
        if module.startswith("__torch__.torch.nn.functional") and name in _SIZE_CHECKS:
            return None
        if module.startswith("__torch__") and (definition := self._code.find(module, name)):
            return self.call(definition, arguments, keywords)
        if function.name in self._code.named_tuples and not keywords:
            return tuple(arguments)
        if name == "getattr":
            return self._attribute(*arguments)
        if name == "RaiseException":
            raise ShapeError(f"the model's own code objects: {str(arguments[0])[:200]}")
        if module and module.partition(".")[0] not in _NAMESPACES:
            raise UnsupportedError(f"`{function.name}`")
        return self._operate(name, arguments, keywords)

    def _operate(self, name: str, arguments: list[Data], keywords: dict[str, Data]) -> Data:
        result = self._host.operate(name, arguments, keywords, self._stack[-1] in self._code.of_torch)
        for each in result if isinstance(result, list) else [result]:
            self._note_place(self._host.now(each))
        return result

    def _note_place(self, error: Data) -> None:
        if isinstance(error, RefusedError) and not hasattr(error, "__notes__"):
            error.add_note(f"in '{self.place}'" if self.place else "in its forward")


def _asserted(body: list[ast.stmt], otherwise: list[ast.stmt]) -> bool | None:
    """What the test of an `if` must give, if its other side raises."""
    return True if any(map(_raises, otherwise)) else False if any(map(_raises, body)) else None


def _raises(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(attr="RaiseException"))):
            return True
    return False
