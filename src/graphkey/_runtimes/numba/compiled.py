"""One function's code as data, and all that Numba has to be told when it comes back."""

import copy
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from numba.core import compiler, types
from numba.core.codegen import RuntimeLinker
from numba.core.environment import lookup_environment
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.np.ufunc import parallel

from graphkey._runtimes.numba import classes, embedding, history
from graphkey.plugin import Transient, Unsavable


class Compiled(NamedTuple):
    code: Any  # the object file and the bitcode
    described: Any
    environment: Any
    signature: Any
    preparations: list[Any]
    environments: tuple[Any, ...]  # of the functions that are linked into it
    generator: Any  # how to step it, if it is one
    symbols: list[str]  # what it needs of the process
    is_recursive: bool

    @classmethod
    def of(cls, made: Any) -> "Compiled":
        """It leaves `made` whole, which Numba's own saving does not. Raises Unsavable."""
        _check_storable(made)
        variables = [each.name for each in made.library._final_module.global_variables]
        environments = [lookup_environment(n) for n in variables if n.startswith("_ZN08NumbaEnv")]
        return cls(
            code=made.library.serialize_using_object_code(),
            described=_without_source(made.fndesc),
            environment=made.environment,
            signature=made.signature,
            preparations=list(dict.fromkeys(made.reload_init)),
            environments=tuple(filter(None, environments)),
            generator=generator_of(made),
            symbols=_needed_symbols(made.library),
            is_recursive=bool(called_by_pointer(made.library)),
        )

    def prepare(self) -> None:
        """Raises Transient if it cannot be loaded. LLVM would abort for a symbol that it lacks."""
        for prepare in self.preparations:
            prepare()
        rtsys.initialize(cpu_target.target_context)
        if any("thread" in name and not llvm.address_of_symbol(name) for name in self.symbols):
            parallel._launch_threads()
        for name in self.symbols:
            classes.provide(name)
            if not llvm.address_of_symbol(name):
                reason = f"its code needs `{name}`, which only a compile provides"
                raise Transient("not loaded", reason)

    def rebuilt(self) -> Any:
        """The result of the compile, but for what only inspection shows."""
        context = cpu_target.target_context
        if self.is_recursive:
            _, _, (_, bitcode) = self.code
            codegen = context.codegen()
            codegen._rtlinker.scan_unresolved_symbols(llvm.parse_bitcode(bitcode), codegen._engine)
        made = compiler.CompileResult._rebuild(
            context,
            libdata=self.code,
            fndesc=self.described,
            env=self.environment,
            signature=self.signature,
            objectmode=False,
            lifted=(),
            typeann="",
            reload_init=self.preparations,
            referenced_envs=self.environments,
        )
        register(made, self.generator)
        return made


def register(made: Any, generator: Any) -> None:
    """Do for loaded code what a compile does, and Numba's own loading leaves out."""
    context = cpu_target.target_context
    if hasattr(made.library, "_reload_init"):  # by which newer releases hand those on to callers
        made.library._reload_init.update(made.reload_init or ())
    context.codegen()._rtlinker._defined.add(made.fndesc.mangled_name)
    if generator:
        context.insert_generator(generator.argtypes[0], generator, [made.library])
    history.loaded.add(made.library)


def generator_of(made: Any) -> Any:
    """None unless it is a generator's own code, which a function that passes one on is not."""
    kind = made.signature.return_type
    if not isinstance(kind, types.Generator):
        return None
    described, step = cpu_target.target_context._generators.get(kind, (None, None))
    return _without_source(described) if step and made.library in step.libs else None


def called_by_pointer(library: Any) -> list[str]:
    """The symbols of the functions that it calls while they may not be compiled yet."""
    names = (each.name for each in library._final_module.global_variables)
    prefix = RuntimeLinker.PREFIX
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


def point_at(symbol: str, made: Any) -> None:
    """Stored code knows a function by the symbol that it had for the builder."""
    linker = cpu_target.target_context.codegen()._rtlinker
    if (pointer := linker._unresolved.pop(symbol, None)) is not None:
        pointer.value = made.library.get_pointer_to_function(made.fndesc.mangled_name)
        linker._resolved.append((symbol, pointer))


def check_holds_no_address(library: Any) -> None:
    if library.has_dynamic_globals:
        raise Unsavable("its code holds an address, as of a ctypes function or a large array", None)


def _check_storable(made: Any) -> None:
    if made.objectmode or made.lifted:
        raise Unsavable("it is compiled in object mode", None)
    code = made.library.get_llvm_str()
    if embedding.HOLDS_A_CLASS in code:
        raise Unsavable("its code holds a class that is not in a module", None)
    if "!DICompileUnit" in code:
        raise Unsavable("its debug information has the paths of its files", None)
    check_holds_no_address(made.library)


def _needed_symbols(library: Any) -> list[str]:
    """Those that this process has been told of."""
    module = library._final_module
    named = (*module.functions, *module.global_variables)
    declared = [each.name for each in named if each.is_declaration]
    return [name for name in declared if llvm.address_of_symbol(name)]


def _without_source(described: Any) -> Any:
    described = copy.copy(described)
    described.typemap = described.calltypes = described.doc = None
    return described
