# shellcheck shell=bash disable=SC2154
# Runs ctest, on the main build and under the sanitizers.

# run_tests FOLDER [ARG...]: each core has a test, so a thread that spins as it waits takes another test's time.
run_tests() {
  OMP_WAIT_POLICY=passive ctest --test-dir "$1" --output-on-failure --no-tests=error --parallel "$jobs" "${@:2}"
}

# names_of_tests FOLDER [ARG...]
names_of_tests() { ctest --test-dir "$1" --show-only "${@:2}" | sed -n 's/^ *Test *#[0-9]*: //p'; }

# run_named_tests FOLDER [ARG...]: runs the tests whose names are its input.
run_named_tests() {
  cat >"$1/chosen-tests.txt"
  # ctest takes an empty list for no choice at all.
  [[ -s $1/chosen-tests.txt ]] || fail "no test of $1 is chosen"
  run_tests "$1" --tests-from-file "$(realpath "$1")/chosen-tests.txt" "${@:2}"
}

# run_share_of_tests FOLDER [ARG...]
run_share_of_tests() {
  if [[ -z ${FPCONFORM_SHARE:-} ]]; then
    run_tests "$@"
  else
    names_of_tests "$@" | in_share | run_named_tests "$@"
  fi
}

# build_sanitized [TARGET...]: uses clang, so that the fuzzer shares the tests' objects. The main build judges warnings.
build_sanitized() {
  install_clang
  build_main fpconform
  CFLAGS=${clang_flags[*]} CXXFLAGS=${clang_flags[*]} FPCONFORM_WERROR=OFF \
    LDFLAGS="--ld-path=$PWD/.deps/gpu/bin/ld.lld -Wl,-rpath,$PWD/.deps/build/lib" \
    configure sanitize "$build-sanitize" "-DCMAKE_C_COMPILER=$lint_bin/clang" "-DCMAKE_CXX_COMPILER=$lint_bin/clang++" \
    "-DFPCONFORM_GPU_CODE_FROM=$(realpath "$build")"
  compile "$build-sanitize" "$@"
}

# patterns_in FILE
patterns_in() { grep -v -e '^#' -e '^$' "$1"; }

# small_reference_tests FOLDER
small_reference_tests() {
  names_of_tests "$1/tests/references" | grep -E --invert-match "$(patterns_in tests/references/longer_tests.txt)"
}

# sanitize [small|rest] [ARG...]: `small` needs only the references and their tests to be compiled again.
sanitize() {
  local kind=all folder=$build-sanitize
  [[ ! ${1:-} =~ ^(small|rest)$ ]] || { kind=$1 && shift; }
  export FPCONFORM_SHARP_TRIALS=42 UBSAN_OPTIONS=print_stacktrace=1
  # With their defaults, these two take much of the time of a test that makes many strings.
  export ASAN_OPTIONS=${ASAN_OPTIONS:-malloc_context_size=8:quarantine_size_mb=32}
  if [[ $kind == small ]]; then
    build_sanitized fpconform_reference_tests
    small_reference_tests "$folder" | run_named_tests "$folder/tests/references" "$@"
    return
  fi
  build_sanitized
  names_of_tests "$folder" -L unit | grep -E --invert-match "$(patterns_in tests/bulk_tests.txt)" | case $kind in
    rest) grep -vxFf <(small_reference_tests "$folder") | in_share ;;
    all) cat ;;
  esac | run_named_tests "$folder" "$@"
}

# fuzz SECONDS
fuzz() {
  local folder=$build-sanitize
  build_sanitized fpconform_fuzz
  mkdir -p "$folder/corpus"
  "$folder/tests/fpconform_fuzz" "$folder/corpus" -dict=tests/fuzz/words.txt -max_len=2048 -timeout=10 -malloc_limit_mb=64 \
    "-max_total_time=$1" "-artifact_prefix=$folder/" -verbosity=0 -print_final_stats=1
}
