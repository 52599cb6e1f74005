# shellcheck shell=bash disable=SC2034,SC2154
# Installs what the commands of `./dev` need, and configures a build folder to use it.

readonly apt_packages=(
  ccache cmake g++ ninja-build libbenchmark-dev libboost-dev libcli11-dev libdnnl-dev libfmt-dev libgmock-dev
  libgtest-dev libhwy-dev libpugixml-dev libtomlplusplus-dev libxxhash-dev nlohmann-json3-dev
)
conda=$(type -P micromamba mamba conda | head -n 1 || true)
deps=${FPCONFORM_DEPS:-$([[ -n $conda ]] && echo conda || echo apt)}
python_bin=$PWD/.deps/python/bin
lint_bin=$PWD/.deps/lint/bin
cmake_options=()
# Builds in other folders, such as that of the wheel, take their objects from here.
export CCACHE_DIR=${CCACHE_DIR:-$PWD/.deps/ccache} CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1
# conda links headers into each new environment, which ccache would take for a change.
export CCACHE_SLOPPINESS=include_file_ctime
# pip only ever installs into folders of ours.
export PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1

# conda_environment NAME [FILE]: creates .deps/NAME from .ci/NAME-environment.yml, and again whenever that has changed.
conda_environment() (
  local prefix=$PWD/.deps/$1 file=${2:-.ci/$1-environment.yml}
  [[ -n $conda ]] || fail "no micromamba, mamba or conda on PATH: install one (run, test and bundle also work with FPCONFORM_DEPS=apt)"
  # Another ./dev may be at the same work.
  mkdir -p .deps
  exec 9>.deps/lock
  cmp -s "$file" "$prefix/created-from.yml" || flock 9
  cmp -s "$file" "$prefix/created-from.yml" && return
  echo "dev: installing $file from conda-forge into .deps/$1"
  rm -rf "$prefix"
  if [[ $conda == *micromamba ]]; then
    "$conda" create --yes --quiet --prefix "$prefix" --file "$file"
  else
    CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$conda" env create --quiet --prefix "$prefix" --file "$file"
  fi
  cp "$file" "$prefix/created-from.yml"
)

apt_install() {
  command -v apt-get >/dev/null || fail "no conda and no apt: install micromamba, or see docs/building.md"
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "dev: installing ${missing[*]}"
  # Another ./dev may be at the same work, and apt-get update does not wait for it.
  mkdir -p .deps
  flock .deps/apt-lock "${as_root[@]}" apt-get update -qq
  flock .deps/apt-lock "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends "${missing[@]}"
}

needs_conda() {
  [[ $deps == conda ]] || fail "$command uses compilers from conda-forge, so it needs micromamba, mamba or conda"
}

install_libraries() {
  case $deps in
    conda)
      local prefix=$PWD/.deps/build name
      conda_environment build environment.yml
      [[ $PATH == "$prefix/bin:"* ]] || PATH=$prefix/bin:$PATH
      local prefixes=$prefix
      # Another ./dev may be halfway through installing one of these, and CMake would remember what it found there.
      for name in gpu cuda; do
        [[ ! -e .deps/$name/created-from.yml ]] || prefixes+=";$PWD/.deps/$name"
      done
      cmake_options=("-DCMAKE_PREFIX_PATH=$prefixes" "-DCMAKE_C_COMPILER=$prefix/bin/gcc" "-DCMAKE_CXX_COMPILER=$prefix/bin/g++")
      ;;
    apt) apt_install "${apt_packages[@]}" ;;
    none) ;;
    *) fail "FPCONFORM_DEPS is '$deps': use conda, apt or none" ;;
  esac
}

# The GPU compilers are large, so the first run does without. With apt, those that the machine has are used.
install_gpu_compilers() {
  [[ $deps == conda ]] || return 0
  conda_environment gpu
  command -v nvcc >/dev/null || conda_environment cuda
}

install_python() { conda_environment python; }

install_report_readers() {
  conda_environment reports
  command -v chromedriver >/dev/null || apt_install chromium chromium-driver fonts-dejavu-core
}

# install_clang: also sets `clang_flags`, which give clang the standard library of the main build.
install_clang() {
  needs_conda
  install_libraries
  conda_environment lint
  local prefix=$PWD/.deps/build
  clang_flags=(--no-default-config "--gcc-toolchain=$prefix" "--sysroot=$("$prefix/bin/gcc" -print-sysroot)")
}

# configure PRESET FOLDER [OPTION...]
configure() {
  install_libraries
  # CMake remembers where it found things, so another source of dependencies needs a fresh start.
  local stamp
  stamp="$deps $PWD $(cksum <environment.yml)"
  [[ $(cat "$2/dependencies" 2>/dev/null) == "$stamp" ]] || rm -rf "$2/CMakeCache.txt" "$2/CMakeFiles"
  cmake --preset "$1" -B "$2" --log-level=WARNING "-DFPCONFORM_WERROR=${FPCONFORM_WERROR:-OFF}" "${cmake_options[@]}" "${@:3}"
  echo "$stamp" >"$2/dependencies"
}

# compile FOLDER [TARGET...]
compile() { cmake --build "$1" --parallel "$jobs" ${2:+--target} "${@:2}"; }

# install_bundle FOLDER: gathers the program, its backends and the docs in FOLDER/bundle.
install_bundle() {
  local component
  rm -rf "$1/bundle"
  for component in program bundle; do
    cmake --install "$1" --prefix "$(realpath "$1")/bundle" --component $component --strip >/dev/null
  done
}
