# shellcheck shell=bash

# Makes sure that a program is on PATH, from the Debian package of the same name.
# If it cannot, it prints why and fails.
provide() {
  local program=$1
  command -v "$program" >/dev/null && return
  command -v apt-get >/dev/null || { echo "there is no apt-get to install it with"; return 1; }
  [ "$(id -u)" = 0 ] || { echo "installing it takes root (apt-get install $program)"; return 1; }
  echo "Installing the Debian package $program" >&2
  {
    apt-get update -qq &&
      DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$program"
  } >&2 || { echo "apt-get could not install it"; return 1; }
}
