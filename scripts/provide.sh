# shellcheck shell=bash

# Programs that Debian lacks are kept here.
tools=${XDG_CACHE_HOME:-$HOME/.cache}/wakeline/tools
export PATH=$PATH:$tools/bin

# Makes sure that a program is on PATH. If it cannot, it prints why and fails.
provide() {
  local program=$1
  command -v "$program" >/dev/null && return
  case $program in
    docker-rig) provide_rig dockerd docker iptables docker-registry docker-compose traefik caddy ;;
    nomad-rig) provide_rig nomad nsenter ;;
    nomad) from_conda_forge nomad 'nomad=1.11' ;;
    traefik) from_conda_forge traefik 'traefik=3' ;;
    caddy) from_conda_forge caddy 'caddy=2' ;;
    docker-compose) from_conda_forge docker-compose docker-compose ;;
    dockerd | docker) from_debian docker.io ;;
    ip) from_debian iproute2 ;;
    *) from_debian "$program" ;;
  esac
}

# Each test of a platform starts it in a network namespace of its own.
provide_rig() {
  unshare --net --mount true 2>/dev/null || { echo "making a network namespace takes root on Linux"; return 1; }
  local program
  for program in ip "$@"; do
    provide "$program" || return
  done
}

from_debian() {
  command -v apt-get >/dev/null || { echo "there is no apt-get to install it with"; return 1; }
  [ "$(id -u)" = 0 ] || { echo "installing it takes root (apt-get install $*)"; return 1; }
  echo "Installing from Debian: $*" >&2
  {
    apt-get update -qq &&
      DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
  } >/dev/null || { echo "apt-get could not install it"; return 1; }
}

from_conda_forge() {
  local program=$1 package=$2
  command -v micromamba >/dev/null || { echo "there is no micromamba to install it with"; return 1; }
  echo "Installing from conda-forge: $package" >&2
  mkdir -p "$tools/bin"
  micromamba create -y -q -p "$tools/$program" -c conda-forge "$package" >&2 ||
    { echo "micromamba could not install it"; return 1; }
  ln -sf "$tools/$program/bin/$program" "$tools/bin/"
}
