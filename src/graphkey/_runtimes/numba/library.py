"""Which code is Numba's own, and what it changes in itself outside a compile."""

import os
import re
from typing import Any

import llvmlite
import numba
import numpy
from llvmlite import ir
from numba.core import base, codegen, dispatcher, typing

from graphkey.plugin.code import Change, Library, Runtime, looking

OWN_FOLDERS = tuple(each.__path__[0] + os.sep for each in (numba, llvmlite, numpy))
# Numba fills these members of a template or a type as it goes.
STATE = frozenset(
    """_code _impl_cache _overload_cache _compiled_overloads _inline_overloads _impl_keys _depth
    _lower_init __abstractmethods__ _abc_impl __doc__ __module__ __dict__ __weakref__
    __firstlineno__ __static_attributes__ _literal_type_cache""".split()
)
_SKIPPED = {
    "no compile for the CPU uses it": "cuda tests testing scripts",
    "settings are keyed by their values": r"core\.config core\.event",
    "it keeps what Numba has worked out": r"""core\.types\.abstract\._typecache
        core\.typeconv\.rules\.default_type_manager\._types core\.cgutils\._struct_proxy_cache
        core\.serialize\._unpickled_memo core\.registry\.cpu_target\._toplevel\w+
        experimental\.jitclass\.boxing\._cache\w+""",
    "it makes names unique": r"""stencils\.stencil\.StencilFunc\.id_counter [\w.]+\._Intrinsic__uuid
        core\.ir_utils\._(the_max_label|unique_var_count) parfors\.[\w.]+\.(aa_count|id_counter)
        core\.bytecode\.FunctionIdentity\._unique_ids""",
    "it says what is being compiled": r"""core\.typeinfer\._temporary_dispatcher_map\w*
        core\.errors\.loc_info""",
    "it says what has been started": r"""core\.entrypoints\._already_initialized
        core\.runtime\.nrt\.rtsys\._(init|library)
        np\.ufunc\.parallel\._(is_initialized|threading_layer|backend_init_\w+|[gs]et_\w+)""",
}
_SKIPPED_PLACE = re.compile(rf"numba\.({'|'.join(' '.join(_SKIPPED.values()).split())})\b.*")
# extensions.py reads these tables itself, to tell which compiles an item may change.
_OF_EXTENSIONS = re.compile(
    r".*\.(functions|attributes|globals|getattrs|setattrs|casts|constants|_handlers|rewrites\..*)"
)
_WORKING = (
    base.BaseContext,
    typing.BaseContext,
    codegen.CodeLibrary,
    codegen.Codegen,
    dispatcher.Dispatcher,
    numba.types.Type,
    ir.Value,
    ir.Type,
)


class _Numba(Library):
    packages = ("numba", "llvmlite")
    dependencies = ("colorama", "graphkey", "yaml")
    variables = ("NUMBA_", "LLVMLITE_")
    state = STATE | {"key"}  # which is what a template is for, and no code of its own

    def is_own_module(self, name: str) -> bool:
        return name.partition(".")[0] in ("numba", "llvmlite", "numpy")

    def is_own_file(self, file: str) -> bool:
        return file.startswith(OWN_FOLDERS)

    def skips(self, place: str) -> bool:
        holds_types_made_so_far = place.endswith("._instance_cache")  # in llvmlite
        return holds_types_made_so_far or bool(_SKIPPED_PLACE.fullmatch(place))

    def is_state(self, change: Change) -> bool:
        if looking.spelled(type(change.key)) == "JitClassType":
            return True
        if change.place == "numba.np.ufunc_db._ufunc_db":  # which is filled at its first use
            return not self.is_foreign(change.value)
        if not _OF_EXTENSIONS.fullmatch(change.place):
            return False
        is_an_extension = self.is_foreign((change.key, change.value, _templates_in(change.value)))
        # What Numba makes for a ufunc, a struct or a class applies only to that.
        return is_an_extension or _is_made_by_numba(change.value)

    def opens(self, value: Any) -> bool:
        """These are made and filled as a program goes, and a key has those that it reaches."""
        return super().opens(value) and not looking.is_a(value, _WORKING)

    def code_in(self, value: Any) -> list[Any]:
        held = looking.attributes_of(value)
        return [held[name] for name in ("py_func", "_defn", "_dispatcher") if name in held]

    def is_data(self, value: Any) -> bool:
        return type(value) is numpy.ndarray


def _templates_in(item: Any) -> tuple[Any, ...]:
    is_typed = type(item) is tuple and looking.is_a(item[-1], numba.types.Function)
    return tuple(item[-1].templates) if is_typed else ()


def _is_made_by_numba(item: Any) -> bool:
    """For an item of one of its registries: whether a program could not have named its code."""
    code = item[0] if type(item) is tuple else item
    if templates := _templates_in(item):
        code = templates[0]
    if looking.is_a_class(code):
        code = looking.member(code, "_overload_func") or code
    return "<locals>" in looking.spelled(code.__func__ if type(code) is staticmethod else code)


LIBRARY = _Numba()
RUNTIME = Runtime(LIBRARY)
