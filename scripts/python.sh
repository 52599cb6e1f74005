# shellcheck shell=bash disable=SC2154
# Builds and tests the Python package.

# build_extension: builds it in the main build, with the flags that the wheel will ask for.
build_extension() {
  needs_conda
  install_gpu_compilers
  install_python
  configure release "$build" -DFPCONFORM_PYTHON=ON "-DPython_EXECUTABLE=$python_bin/python" \
    -DSKBUILD_SABI_COMPONENT=Development.SABIModule
  compile "$build" fpconform_with_stand_ins fpconform_python
}

# build_wheel: has the compiler and flags of the main build, so it takes its objects from ccache and only links them.
build_wheel() {
  build_extension
  local option settings=()
  for option in "${cmake_options[@]}" -DFPCONFORM_PORTABLE=ON "-DFPCONFORM_WERROR=${FPCONFORM_WERROR:-OFF}" \
    "-DFPCONFORM_GPU_CODE_FROM=$(realpath "$build")"; do
    settings+=(-C "cmake.define.${option#-D}")
  done
  rm -rf "$build-wheel/unrepaired" dist/fpconform-*.whl
  "$python_bin/python" -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$build-wheel/unrepaired" \
    -C "build-dir=$build-wheel" "${settings[@]}" .
  # The start-up code of this glibc is marked x86-64-v2, for which wheels have no tag.
  PATH=$PATH:$python_bin LD_LIBRARY_PATH=$PWD/.deps/build/lib "$python_bin/auditwheel" repair --disable-isa-ext-check \
    --wheel-dir dist "$build-wheel"/unrepaired/*.whl
  du -h --apparent-size dist/fpconform-*.whl
  (($(stat -c %s dist/fpconform-*.whl) <= 15000000)) || fail "the wheel is larger than 15 MB"
}

# make_venv FOLDER: makes an environment with all that the tests import, but for fpconform.
make_venv() {
  # A package on the caller's path would be tested in place of ours.
  unset PYTHONPATH
  [[ -x $1/bin/pytest ]] || "$python_bin/python" -m venv --system-site-packages "$1"
  # conda-forge has no recent build of these without CUDA.
  "$1/bin/python" -m pip install --quiet --no-deps 'bitsandbytes==0.51.*' 'optimum-quanto==0.2.*' 'torchao==0.18.*'
  "$1/bin/python" -m pip install --quiet 'transformers==5.*'
  # The docs' commands must find the pytest that has the plugin.
  printf '#!/bin/sh\nexec python -m pytest "$@"\n' >"$1/bin/pytest"
  chmod +x "$1/bin/pytest"
}

# test_python [ARG...]: pip installs the Python files alone, and the main build gives the extension and the program.
test_python() {
  build_extension
  local venv package
  venv=$(realpath "$build")/venv
  make_venv "$venv"
  package=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/fpconform
  rm -rf "$package" "$venv/program"
  "$venv/bin/python" -m pip install --quiet --no-build-isolation --no-deps --force-reinstall -C wheel.cmake=false \
    -C wheel.platlib=true .
  cp "$build"/python/_core.*.so "$package"
  cmake --install "$build" --prefix "$venv/program" --component program >/dev/null
  mv "$venv"/program/lib*/fpconform "$package/native"
  (($#)) || set -- tests/python tests/ci examples/python
  PATH=$venv/bin:$PATH:$python_bin pytest --quiet "$@"
}

# test_install [all]: the wheel gets the tests that users' commands pass through, or all the Python tests.
test_install() {
  local tests=(python/test_docs.py python/test_numpy.py python/test_pytest_plugin.py)
  case ${1:-} in
    all) tests=(python) ;;
    "") ;;
    *) fail "test-install takes all, and not '$1'" ;;
  esac
  build_wheel
  compile "$build" fpconform_library
  make_venv "$build-wheel/venv"
  tests/install/run "$build" "$python_bin/python" "$build-wheel/venv" "${tests[@]}"
}
