# shellcheck shell=bash disable=SC2154
# Runs the formatters, the linters and the static analyzer.

readonly cpp_files=('*.h' '*.c' '*.cpp' '*.hip' '*.cu')
readonly windows_files='/windows[/.]'

sources() { git ls-files --cached --others --exclude-standard -- "$@" ':!tests/releases'; }

# configure_for_tidy JOINS: writes the compiler's commands, with or without each folder's files joined into one.
configure_for_tidy() {
  install_clang
  install_gpu_compilers
  install_python
  rm -rf "$build-lint"
  configure release "$build-lint" "-DFPCONFORM_UNITY=$1" -DFPCONFORM_PYTHON=ON "-DPython_EXECUTABLE=$python_bin/python"
  cp --parents .clang-tidy tests/.clang-tidy "$build-lint"
}

# tidy_with_headers KIND FILES OPTION...: precompiles .ci/KIND-headers.h, since reading those is most of its time.
tidy_with_headers() {
  [[ -n $2 ]] || return 0
  local compiled
  compiled=$(realpath "$build-lint")/$1.pch
  # GCC from conda looks in its own prefix without being told, and clang does not.
  local flags=("-isystem$PWD/.deps/build/include" -O0 -fPIC -fmath-errno)
  "$lint_bin/clang++" "${clang_flags[@]}" -std=c++20 -DNDEBUG -D__clang_analyzer__ "${flags[@]}" -fpch-instantiate-templates \
    -x c++-header ".ci/$1-headers.h" -o "$compiled"
  flags+=(-include-pch "$compiled")
  xargs -d '\n' -n 1 -P "$jobs" "$lint_bin/clang-tidy" -p "$build-lint" --quiet "${@:3}" "${flags[@]/#/--extra-arg=}" <<<"$2"
}

# tidy_for_windows FILES: reads the files that Linux does not build, each by itself and with every check.
tidy_for_windows() {
  [[ -n $1 ]] || return 0
  conda_environment mingw
  local flags=(--target=x86_64-w64-mingw32 -std=c++20 -I. -Iframework/include "-idirafter$PWD/.deps/build/include"
    -DNOMINMAX -DWIN32_LEAN_AND_MEAN -D_WIN32_WINNT=0x0A00 '-DPROGRAM_PATH=""') folder
  for folder in $(.deps/mingw/bin/x86_64-w64-mingw32-g++ -E -v -x c++ /dev/null 2>&1 | grep '^ /.*\(c++\|sysroot\)[^ ]*$' | grep -v ' .* '); do
    flags+=("-isystem$folder")
  done
  xargs -d '\n' -I {} -P "$jobs" "$lint_bin/clang-tidy" --quiet {} -- "${flags[@]}" <<<"$1"
}

# tidy FILES OPTION...: FILES has a name on each line.
tidy() {
  local unit_tests='^tests/\(references/\)\?[^/]*\.cpp$\|/fpconform_[a-z_]*test[a-z_]*\.dir/' status=0
  tidy_with_headers test "$(grep "$unit_tests" <<<"$1")" "${@:2}" || status=$?
  tidy_for_windows "$(grep "$windows_files" <<<"$1")" || status=$?
  # The testbench example includes a header that only Verilator writes.
  tidy_with_headers source "$(grep -v -e "$unit_tests" -e "$windows_files" -e ^examples/testbench/ <<<"$1")" "${@:2}" || status=$?
  return $status
}

# joined_files: lists the lint build's joined files, and the sources that are in none of them.
joined_files() {
  find "$build-lint" -path '*/Unity/*'
  sources '*.cpp' | grep -vxFf <(
    find "$build-lint" -path '*/Unity/*' -exec cat {} + | awk -F '"' -v root="$PWD/" '/^#include/ { print substr($2, length(root) + 1) }'
  )
}

# lint [FILE...]: each tool runs even if an earlier one has findings.
lint() {
  local status=0
  install_clang
  install_python
  "$python_bin/ruff" format --check --quiet || status=$?
  "$python_bin/ruff" check --quiet || status=$?
  "$python_bin/mypy" || status=$?
  sources "${cpp_files[@]}" | xargs -d '\n' "$lint_bin/clang-format" --dry-run --Werror || status=$?
  if (($#)); then
    configure_for_tidy OFF
    tidy "$(sources "$@")" || status=$?
  else
    # Joined files take a fraction of the time. What they hide is left to `analyze`.
    configure_for_tidy ON
    tidy "$(joined_files)" '--checks=-clang-analyzer-*' || status=$?
  fi
  return $status
}

# analyze: does what `lint` cannot do on joined files. The compiler finds a missing include, and the analyzer and the
# checks named here look only at the file that they are given.
analyze() {
  local checks='-bugprone-*,-misc-*,-modernize-*,-performance-*,-readability-*' files
  checks+=,misc-unused-using-decls,misc-unused-alias-decls,misc-use-internal-linkage,misc-use-anonymous-namespace
  checks+=,modernize-deprecated-headers,readability-duplicate-include,readability-redundant-preprocessor
  configure_for_tidy OFF
  files=$(sources '*.cpp' | grep -v "$windows_files" | in_share)
  echo "dev: analyzing $(wc -l <<<"$files") files"
  tidy "$files" "--checks=$checks" --extra-arg=-Xclang --extra-arg=-analyzer-config --extra-arg=-Xclang --extra-arg=mode=shallow
}

format() {
  conda_environment lint
  install_python
  sources "${cpp_files[@]}" | xargs -d '\n' "$lint_bin/clang-format" -i
  "$python_bin/ruff" format --quiet
}
