# shellcheck shell=bash disable=SC2154
# Cross-builds for Windows with MinGW, and tests under Wine.

windows=$build-windows
windows_libraries=$PWD/.deps/mingw-libraries

install_windows_tools() {
  needs_conda
  apt_install wine wine64
  # Without it, a process now and then fails to start. Not every release has it apart.
  ! apt-cache show wine64-preloader &>/dev/null || apt_install wine64-preloader
  conda_environment mingw
  conda_environment powershell
  install_libraries
  install_python
  (
    # Another ./dev may be at the same work.
    exec 9>.deps/lock
    flock 9
    cmp -s cmake/mingw/gather-libraries "$windows_libraries/gathered-by" && exit
    cmake/mingw/gather-libraries "$PWD/.deps/build/include" "$windows_libraries"
    cp cmake/mingw/gather-libraries "$windows_libraries/gathered-by"
  )
}

# configure_for_windows [OPTION...]
configure_for_windows() {
  # The build for Linux gives the GPU code, and the results that are due.
  build_main fpconform
  PATH=$PATH:$PWD/.deps/mingw/bin:$PWD/.deps/powershell/bin
  export WINEPREFIX=$PWD/.deps/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml=' LC_ALL=C.UTF-8
  [[ -d $WINEPREFIX ]] || { wineboot --init && wine winecfg -v win10; } &>/dev/null
  cmake -S . -B "$windows" -G Ninja --log-level=WARNING "-DCMAKE_TOOLCHAIN_FILE=$PWD/cmake/mingw/toolchain.cmake" \
    "-DCMAKE_BUILD_TYPE=${CMAKE_BUILD_TYPE:-Release}" "-DFPCONFORM_WERROR=${FPCONFORM_WERROR:-OFF}" \
    "-DFPCONFORM_LIBRARY_SOURCES=$windows_libraries" "-DCMAKE_PROGRAM_PATH=$PWD/.deps/gpu/bin;$PWD/.deps/cuda/bin" \
    "-DFPCONFORM_GPU_CODE_FROM=$(realpath "$build")" -DFPCONFORM_ONEDNN=OFF -DFPCONFORM_HOME=fpconform "$@"
}

start_wine() {
  # A server that is still there would keep the new one from starting.
  wineserver --kill || true
  # Without this, Wine's server would start again for each program.
  wineserver --persistent &>/dev/null
  trap 'wineserver --kill' EXIT
  # Its services start with the first program, and would hold that one's pipes open.
  wineboot &>/dev/null
}

install_windows_python() {
  CONDA_SUBDIR=win-64 conda_environment windows-python
  ln -sfn "$PWD/.deps/windows-python" "$windows_libraries/python"
  ln -sfn "$("$python_bin/python" -m nanobind --include_dir)/.." "$windows_libraries/nanobind"
  # pip would resolve PyTorch's dependencies as for Linux.
  [[ -d .deps/windows-torch ]] ||
    "$python_bin/python" -m pip install --quiet --target .deps/windows-torch --platform win_amd64 --only-binary :all: --no-deps \
      'torch==2.16.*' filelock fsspec jinja2 markupsafe 'mpmath<1.4' networkx setuptools sympy typing_extensions
  export FPCONFORM_WINDOWS_TORCH=$PWD/.deps/windows-torch FPCONFORM_WINDOWS_PYTHON=$PWD/.deps/windows-python/python.exe
}

# test_windows_package [python] [standard]
test_windows_package() {
  local extra tier=smoke options=()
  local targets=(fpconform_with_stand_ins fpconform_misbehaving fpconform_fake-hip fpconform_fake-nvcuda)
  for extra in "$@"; do
    case $extra in
      python) options+=(-DFPCONFORM_PYTHON=ON) targets+=(fpconform_python) ;;
      standard) tier=standard ;;
      *) fail "windows takes python and standard, and not '$extra'" ;;
    esac
  done
  install_windows_tools
  [[ " $* " != *" python "* ]] || install_windows_python
  configure_for_windows "${options[@]}"
  compile "$windows" "${targets[@]}"

  install_bundle "$windows"
  (cd "$windows/bundle" && cmake -E tar cf ../fpconform-windows.zip --format=zip fpconform)
  du -h --apparent-size "$windows/fpconform-windows.zip"
  if [[ " $* " == *" python "* ]]; then
    "$python_bin/python" cmake/mingw/pack_wheel.py "$windows"
    "$python_bin/python" -m pip install --quiet --upgrade --target "$windows/site-packages" --platform win_amd64 \
      --only-binary :all: "$windows"/fpconform-*.whl pytest colorama
  fi
  start_wine
  FPCONFORM_BUILD_DIR=$build FPCONFORM_TIER=$tier "$python_bin/pytest" --quiet tests/windows
}

# test_windows_units [ARG...]
test_windows_units() {
  install_windows_tools
  configure_for_windows
  compile "$windows" fpconform_tests fpconform_reference_tests
  start_wine
  run_share_of_tests "$windows" -L unit "$@"
}
