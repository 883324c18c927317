"""Compile helpers to LLVM IR, once for each signature, and link them into entry points.

Numba's `register_jitable` compiles a callee again for each literal argument and each kind of
caller, and makes machine code at every level of the call tree. Here only entry points get machine
code, which makes the first compile 2.5 times faster.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba.core import codegen, compiler, imputils, registry, types
from numba.core.runtime import rtsys
from numba.core.typing import templates

_REFCOUNT_FUNCTIONS = ("NRT_incref", "NRT_decref")
_TEMPLATES: dict[Any, Any] = {}


class _HelperLibrary(codegen.JITCodeLibrary):
    """A helper's LLVM IR. The entry point that links it runs the module optimisation."""

    returns_memory: Callable[[], bool]
    attributes: tuple[str, ...]
    owns_memory = False

    def add_ir_module(self, module: Any) -> None:
        names = [f.name for f in module.functions if f.name not in _REFCOUNT_FUNCTIONS]
        self.owns_memory = (
            self.returns_memory()
            or any(name.startswith("NRT_") for name in names)
            or any(map(_owns_memory, self._linking_libraries))
        )
        for function in (f for f in module.functions if f.blocks):
            function.attributes |= set(self.attributes)
            if not self.owns_memory:  # the caller keeps every array alive: drop the refcounts
                for block in function.blocks:
                    block.instructions = [i for i in block.instructions if not _is_refcount_call(i)]
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                manager, builder = self._codegen._function_pass_manager()
                manager.run(function, builder)

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """The LLVM module of this helper, with each transitive callee linked once."""
        libraries = [self]
        for library in libraries:
            callees = library._linking_libraries if isinstance(library, _HelperLibrary) else []
            libraries += [callee for callee in dict.fromkeys(callees) if callee not in libraries]
        module = self._final_module.clone()
        for library in sorted(
            libraries[1:], key=lambda library: not isinstance(library, _HelperLibrary)
        ):
            is_helper = isinstance(library, _HelperLibrary)
            code = library._final_module if is_helper else library._get_module_for_linking()
            module.link_in(code, preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.linkage == binding.Linkage.external:
                function.linkage = "linkonce_odr"
        return module


def _owns_memory(library: Any) -> bool:
    if isinstance(library, _HelperLibrary):
        return library.owns_memory
    names = (function.name for function in library._final_module.functions)
    return library is not rtsys.library and any(name.startswith("NRT_") for name in names)


def _is_refcount_call(instruction: Any) -> bool:
    return isinstance(instruction, ir.CallInstr) and instruction.callee.name in _REFCOUNT_FUNCTIONS


def _compile_helper(
    function: Any, arguments: tuple[Any, ...], options: dict[str, Any], attributes: tuple[str, ...]
) -> Any:
    target = registry.cpu_target
    flags: Any = compiler.Flags()
    target.options.parse_as_flags(flags, {"nopython": True, "_nrt": True, **options})
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    typing, lowering = target.typing_context, target.target_context
    library = _HelperLibrary(lowering.codegen(), function.__qualname__)
    pipeline = compiler.Compiler(typing, lowering, library, arguments, None, flags, {})
    models, state = lowering.data_model_manager, pipeline.state
    library.returns_memory = lambda: models[state.return_type].contains_nrt_meminfo()
    library.attributes = attributes
    return pipeline.compile_extra(function)


def register_helper(
    symbol: Any, function: Callable[..., Any], options: dict[str, Any], *attributes: str
) -> None:
    """Compile calls of `symbol` to `function`, with these LLVM function `attributes`."""
    symbol.jit_options = options, attributes  # for the cache key
    compile_overload = functools.cache(
        lambda value_types: _compile_helper(function, value_types, options, attributes)
    )
    get_signature = functools.cache(inspect.signature)

    class HelperTemplate(templates.AbstractTemplate):
        key = symbol
        this = None  # Numba sets it to the receiver's type for a method

        def generic(self, arguments: Any, keywords: Any) -> Any:
            declared = get_signature(function)
            receiver = () if self.this is None else (self.this,)
            given = declared.bind(*receiver, *arguments, **keywords).arguments
            folded = tuple(
                types.unliteral(given[name]) if name in given else types.Omitted(parameter.default)
                for name, parameter in declared.parameters.items()
            )
            signature = compile_overload(folded).signature.replace(pysig=declared)
            return signature.as_method() if receiver else signature

    def emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compile_overload(signature.args)
        context.add_linking_libs([result.library])
        if len(arguments) < len(signature.args):  # Numba leaves out a receiver with no fields
            arguments = [context.get_constant_null(signature.args[0]), *arguments]
        return imputils.user_function(result.fndesc, ())(context, builder, signature, arguments)

    _TEMPLATES[symbol] = HelperTemplate
    templates.infer_global(symbol, types.Function(HelperTemplate))
    imputils.lower_builtin(symbol, types.VarArg(types.Any))(emit_call)


@templates.infer_getattr
class _MethodResolver(templates.AttributeTemplate):
    """Resolves a NamedTuple's methods to helpers, so that one loop is generic over models."""

    key = types.BaseNamedTuple

    def generic_resolve(self, owner: Any, name: str) -> Any:  # type: ignore[override]
        template = _TEMPLATES.get(getattr(owner.instance_class, name, None))
        return template and types.BoundFunction(template, owner)
