#!/bin/sh
# Cargo's wrapper for rustc in test.sh. A profile gives a package's tests and examples the optimisation of its library. That takes
# several times as long to compile, and helps only the models and `faults`, which steps through calls by instruction.
case " $* " in
*" --crate-name faults "* | *" --crate-name models "*) exec "$@" ;;
*" --test "* | *" examples/pool.rs "*) exec "$@" -C opt-level=0 ;;
*) exec "$@" ;;
esac
