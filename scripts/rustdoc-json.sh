#!/bin/sh
# Cargo's rustdoc in rust_api.py. A stable one writes JSON only with this variable, and giving it to cargo would rebuild the dependencies.
RUSTC_BOOTSTRAP=1 exec rustdoc "$@"
