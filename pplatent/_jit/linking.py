"""Kernels that are optimised and turned into machine code only where something enters them.

numba optimises every function together with all that it calls, and makes machine code and a Python
wrapper for each. A kernel six calls deep is thus compiled six times. Here a kernel that another
calls stays LLVM's intermediate code, and an entry point compiles its whole tree once.
"""

import copy
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

from llvmlite import binding as llvm
from numba import types
from numba.core import compiler, typed_passes, untyped_passes
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.environment import Environment
from numba.core.registry import CPUDispatcher

from pplatent._jit.cache import disk_cache

# Passes for `with`, `literal_unroll` and inlining by numba, which no kernel uses.
_IDLE_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.AnnotateTypes,
)


class _Intermediate(JITCodeLibrary):
    """A function and its callees, to be linked into others and never run."""

    def _optimize_functions(self, module: Any) -> None:
        """Only what is cheap, and shrinks the code that every caller copies."""
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        # numba leaves each callee's Python address behind, unused, which would forbid caching.
        passes.add_aggressive_dce_pass()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _Executable(JITCodeLibrary):
    """Only the kernel and its wrapper for Python are visible, so the rest can be rearranged."""

    def __init__(self, codegen: Any, description: Any, code: _Intermediate) -> None:
        super().__init__(codegen, description.qualname)
        self._final_module = code._get_module_for_linking().clone()
        self._final_module.get_function(description.llvm_func_name).linkage = "external"
        self._names = description.llvm_func_name, description.llvm_cpython_wrapper_name
        self.enable_object_caching()

    def _optimize_final_module(self) -> None:
        module = self._final_module
        for function in module.functions:
            if function.name not in self._names and not function.is_declaration:
                # LLVM may change how an internal function is called, yet the JIT would hand it to
                # any later code that has a function of the same name.
                function.linkage, function.name = "internal", f"{function.name}.internal"
        tuned = copy.copy(self._codegen)
        tuned._tm = _machine_to_optimise_for(self._codegen)
        passes, builder = tuned._module_pass_manager()
        passes.run(module, builder)


@cache
def _machine_to_optimise_for(codegen: Any) -> Any:
    """This processor's instructions, but the tuning of one that has no buffer for loops.

    LLVM copies a loop's body until it fills that buffer, which costs a quarter of the time to
    compile and gains these kernels nothing. Loops of a known length are still unrolled.
    """
    if not llvm.get_process_triple().startswith("x86_64"):
        return codegen._tm
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine("k8", codegen._tm_features, opt=3)


class _CalleePipeline(compiler.Compiler):
    def define_pipelines(self) -> Any:
        state = self.state
        state.flags.no_compile = state.flags.no_cpython_wrapper = True
        state.library = _Intermediate(state.targetctx.codegen(), state.func_id.func_qualname)
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0] not in _IDLE_PASSES]
        pipeline.finalize()
        return [pipeline]


class _CalleeFormat(CompileResultCacheImpl):
    def reduce(self, result: Any) -> Any:
        code = result.library._get_module_for_linking().as_bitcode()
        result.fndesc.typemap = result.fndesc.calltypes = None
        return code, result.fndesc, result.environment, result.signature

    def rebuild(self, context: Any, saved: Any) -> Any:
        code, description, environment, signature = saved
        library = _Intermediate(context.codegen(), description.qualname)
        library._final_module = library._shared_module = llvm.parse_bitcode(code)
        library._finalize_final_module()
        return compiler.compile_result(
            typing_context=context.typing_context,
            target_context=context,
            library=library,
            fndesc=description,
            environment=environment,
            signature=signature,
            objectmode=False,
            lifted=(),
            entry_point=library,
        )


class _Callee(CPUDispatcher):
    """A kernel as compiled code sees it. Its library stands in for an entry point, as a key."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions=options, pipeline_class=_CalleePipeline)
        self._cache = disk_cache(function, options, "callee", _CalleeFormat)

    def add_overload(self, result: Any) -> None:
        if result.entry_point is None:
            self.targetctx.insert_user_function(result.library, result.fndesc, [result.library])
        self.overloads[tuple(result.signature.args)] = result._replace(entry_point=result.library)


class _Entry(CPUDispatcher):
    """A kernel's machine code, with or without a wrapper through which Python can call it."""

    _cache: Any

    def __init__(self, function: Any, options: dict[str, Any], owner: "Kernel", role: str) -> None:
        super().__init__(function, targetoptions=options)
        self._owner, self._role = owner, role
        self._compiler.compile = self._link

    def compile(self, signature: Any) -> Any:
        if isinstance(self._cache, NullCache):  # most kernels are never entered
            self._cache = disk_cache(self.py_func, self.targetoptions, self._role)
        return super().compile(signature)

    def _link(self, arguments: Any, _: Any) -> Any:
        callee = self._owner.callee
        with _without_collection():
            callee.compile(tuple(arguments))
        result = callee.overloads[tuple(arguments)]
        context = self.targetctx.subtarget(enable_nrt=self.targetoptions["_nrt"])
        # A wrapper keeps constants in its environment, which numba shares among equal names.
        description = copy.copy(result.fndesc)
        description.env_name += self._role
        environment = Environment.from_fndesc(description)
        library = _Executable(context.codegen(), description, result.library)
        with context.push_code_library(library):
            if self._role == "python":
                context.create_cpython_wrapper(library, description, environment, None, True)
            else:
                module = context.create_module("environment")
                context.declare_env_global(module, description.env_name)
                library.add_ir_module(module)
        entry = context.get_executable(library, description, environment)
        own = {"library": library, "fndesc": description, "environment": environment}
        return result._replace(**own, entry_point=entry, type_annotation="", metadata={})


class Kernel(_Entry):
    """What Python calls. Compiled code is given the `callee`, or an address from `addressed`."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        super().__init__(function, options, self, "python")
        self.typingctx._remove_global(self)  # or numba would not ask for `_numba_type_`

    @cached_property
    def callee(self) -> _Callee:
        return _Callee(self.py_func, self.targetoptions)

    @cached_property
    def addressed(self) -> _Entry:
        return _Entry(self.py_func, self.targetoptions, self, "address")

    @property
    def _numba_type_(self) -> types.Type:
        return self.callee._type


@contextmanager
def _without_collection() -> Iterator[None]:
    """numba makes objects by the million, and each collection would walk all of PyMC's."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
