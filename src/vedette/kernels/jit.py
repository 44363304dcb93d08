"""The one way to declare a Numba kernel.

Numba's own cache notices a change to a kernel's file, but not to a helper or a constant in another. So each module's
kernels are cached in a folder named after a hash of that module and of the Vedette modules it imports, at any depth.
Each compiled signature is one file with a checksum, since damaged machine code would crash the process.
"""

import hashlib
import logging
import os
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from vedette.errors import VedetteError
from vedette.files import cache_folder, write_atomically

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (vedette[\w.]*) import (\([^)]*|.*)", re.MULTILINE)
# These give kernels no helper and no constant, so a change to them needs no compiling.
_NOT_HASHED = {f"vedette.{name}" for name in ("account", "errors", "files", "text", "threads")}
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`@kernel` or `@kernel(fastmath=True)`: compile without the GIL, and cache for later runs if possible."""
    if function is None:
        return lambda function: kernel(function, **options)
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    compiled._cache = _Cache(function)
    return compiled


def helper(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`@helper`: a function that only kernels call. LLVM inlines it, and it is cached as part of them."""
    if function is None:
        return lambda function: helper(function, **options)
    # Without the runtime, passing an array costs no reference counting. Such a function cannot allocate.
    settings: dict[str, Any] = {
        "forceinline": True,
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
        "_nrt": False,
    }
    return numba.njit(error_model="numpy", **(settings | options))(function)


@cache
def _source(module: str) -> tuple[bytes, list[str]]:
    """A module's text, and the names it imports that may be modules of ours."""
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    text = path.read_bytes() if path.is_file() and module not in _NOT_HASHED else b""
    imported = []
    for package, names in _IMPORT.findall(text):
        imported.append(package.decode())
        if _ROOT.joinpath(*imported[-1].split(".")).is_dir():
            imported += [f"{package.decode()}.{name}" for name in re.findall(r"\w+", names.decode())]
    return text, imported


@cache
def _folder_name(module: str) -> str:
    digest = hashlib.sha256(f"{sys.version} {numba.__version__} {os.environ.get('NUMBA_BOUNDSCHECK')}".encode())
    modules = [module]
    for name in modules:
        text, imported = _source(name)
        digest.update(text)
        modules += [other for other in dict.fromkeys(imported) if other not in modules]
    return f"{module}-{digest.hexdigest()[:16]}"


class _Cache(NullCache):
    """One kernel's machine code. A missing, damaged or unwritable file means compiling again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = function.__name__
        self._folder = cache_folder() / "kernels" / _folder_name(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        try:
            content = self._path(signature, context).read_bytes()
        except OSError:
            return None
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if hashlib.sha256(code).digest() != checksum:
            return None
        # Numba would first set up its whole compiler, SciPy included: a quarter second that loading has no use for.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # it holds addresses that are valid in this process only
            return
        code = serialize.dumps(result._reduce())
        with suppress(OSError, VedetteError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with write_atomically(self._path(signature, result.target_context), private=False) as stream:
                stream.write(hashlib.sha256(code).digest() + code)

    def _path(self, signature: Any, context: Any) -> Path:
        """Named after the argument types and the processor."""
        key = hashlib.sha256(f"{signature} {context.codegen().magic_tuple()}".encode())
        return self._folder / f"{self._name}-{key.hexdigest()[:16]}"


class _CompileNotice(event.Listener):
    """Explains the first pause."""

    shown = False

    def on_start(self, event: event.Event) -> None:
        if not self.shown:
            self.shown = True
            folder = cache_folder() / "kernels"
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
            writable = os.access(folder, os.W_OK)
            kept = "later runs start at once" if writable else f"{cache_folder()} cannot be written to keep it"
            logging.getLogger("vedette").info("Compiling for this machine, which takes up to half a minute; %s.", kept)

    def on_end(self, event: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
