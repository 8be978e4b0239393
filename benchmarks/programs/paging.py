"""Builds FlashInfer's module for a paged cache, and lists what its library exports."""

import json
import re
import time

from flashinfer.jit.page import gen_page_module

began = time.perf_counter()
(module := gen_page_module()).build(verbose=False)
last = time.perf_counter() - began
names = set(re.findall(rb"__tvm_ffi_\w+", module.jit_library_path.read_bytes()))
print(json.dumps({"answer": sorted(map(bytes.decode, names)), "last": last}))
