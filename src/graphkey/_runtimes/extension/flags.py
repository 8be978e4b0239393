"""The flags of GCC, Clang and nvcc that are known to read and write no file that is not seen."""

import re

_CODE = """PIC pic PIE pie openmp.* fast-math finite-math-only unsafe-math-optimizations fp-.*
    associative-math reciprocal-math visibility.* unroll-.* tree-.* strict-.* inline.* exceptions
    rtti omit-frame-pointer function-sections data-sections permissive stack-protector.* wrapv
    signed-char unsigned-char diagnostics-color.* color-diagnostics abi-version=.* lto lto=.*
    template-.* constexpr-.* max-errors=.* coroutines concepts.* cf-protection.* align-.* math-errno
    (?:file|macro|debug)-prefix-map=.* sanitize=.* vectorize slp-vectorize sized-deallocation
    stack-clash-protection trapping-math signed-zeros rounding-math unwind-tables plt common
    asynchronous-unwind-tables semantic-interposition trivial-auto-var-init=.* char8_t ms-extensions
    message-length=.* diagnostics-show-.* error-limit=.* short-enums threadsafe-statics"""
_OF_NVCC = """expt-[a-z-]+ extended-lambda use_fast_math lineinfo generate-line-info G device-debug
    ftz=.* fmad=.* prec-(?:div|sqrt)=.* (?:gencode|generate-code|code|gpu-code)=.* threads=.*
    (?:arch|gpu-architecture)=(?!native).* t[0-9]+ rdc=.* relocatable-device-code=.* std=.*
    maxrregcount=.* diag[-_]suppress=.* static-global-template-stub=.* compress-mode=.* cudart=.*
    split-compile=.* resource-usage allow-unsupported-compiler extra-device-vectorization
    forward-unknown-to-host-compiler default-stream=.* disable-warnings
    device-entity-has-hidden-visibility=.* display-error-number source-in-ptx src-in-ptx restrict
    X(?:fatbin|cudafe)=[^/]* (?:Xptxas|ptxas-options)=(?!.*(?:-optf|options-file|controls))[^/]*"""
_OF_THE_LINKER = """--(?:no-)?as-needed --(?:no-)?whole-archive --gc-sections -O[0-9] -s -z now
    relro defs noexecstack -Bsymbolic.* -Bstatic -Bdynamic --no-undefined --exclude-libs.* ALL
    --(?:start|end)-group --(?:enable|disable)-new-dtags --no-relax --strip-(?:all|debug)
    -rpath(?:=.*)? -soname(?:=.*)?"""


def _any_of(listed: str) -> str:
    return "|".join(listed.split())


SAFE = re.compile(
    rf"-[DU].+|-O.*|-g(?:gdb|dwarf)?-?\d?|-gline-tables-only|-w|-W(?![lap],).+"
    rf"|-m(?!llvm).+|-fno-.+|-f(?:{_any_of(_CODE)})|-c|-s|-stdlib=.+"
    r"|-pthread|-pedantic.*|-pipe|-shared|-rdynamic|-static-lib.+|-x=?(?:c|c\+\+|cu)"
    rf"|--?(?:{_any_of(_OF_NVCC)})",
    re.DOTALL,
)
SAFE_FOR_THE_LINKER = re.compile(_any_of(_OF_THE_LINKER))
# A value follows these, as the next word or after an equals sign.
WITH_A_VALUE = frozenset(
    """-gencode --generate-code -arch --gpu-architecture -code --threads -maxrregcount -Xptxas -x
    -Xfatbin -Xcudafe -diag-suppress --diag-suppress --default-stream -cudart --std -Xcompiler
    --compiler-options -ccbin --compiler-bindir -Xlinker -o -MF --dependency-output
    --ptxas-options --linker-options --maxrregcount --gpu-code""".split()
)
# Or straight after the flag, for these.
WITH_A_WORD = ("-isystem", "-iquote", "-idirafter", "-include", "-I", "-L", "-D", "-U", "-l")
FOR_NINJA = ("-MD", "-MMD", "-MF", "--generate-dependencies-with-compile", "--dependency-output")
