# shellcheck shell=sh
# Runs Podman's service as $user, with its socket and its data in the present folder. It is run in a
# mount namespace of its own.
set -e
: "${user:?}"
tools=$(dirname "$(dirname "$(realpath "$(command -v wakeline-podman)")")")
# The one that comes with Podman cannot run a command in a container on cgroup v1.
runc=$(command -v runc)
mount -t tmpfs run /run
mount -t tmpfs shm /dev/shm

# Another user may not be able to enter the folder that has the programs.
mkdir tools
mount --bind "$tools" tools
export PATH="$PWD/tools/bin:$PATH" HOME="$PWD" XDG_RUNTIME_DIR=/run/user CONTAINERS_CONF="$PWD/containers.conf"

# The limits that Podman asks for by default are above those of some machines.
cat > "$CONTAINERS_CONF" <<EOF
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
seccomp_profile = "$PWD/tools/share/containers/seccomp.json"
[engine]
cgroup_manager = "cgroupfs"
conmon_path = ["$PWD/tools/bin/conmon"]
events_logger = "file"
helper_binaries_dir = ["$PWD/tools/lib/podman", "$PWD/tools/libexec/podman", "$PWD/tools/bin"]
runtime = "runc"
tmp_dir = "/run/user/libpod"
[engine.runtimes]
runc = ["$runc"]
[network]
default_rootless_network_cmd = "slirp4netns"
network_config_dir = "$PWD/networks"
EOF
mkdir -p .config/containers /run/user
echo '{"default": [{"type": "insecureAcceptAnything"}]}' > .config/containers/policy.json

if [ "$user" != root ]; then
  # The user gets ids for its containers, and a tunnel device, in this mount namespace only.
  mkdir /run/etc /run/work
  mount -t overlay etc -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/work /etc
  echo "$user:200000:65536" | tee /etc/subuid > /etc/subgid
  mount -t tmpfs net /dev/net
  mknod -m 666 /dev/net/tun c 10 200
  chown -R "$user" . /run/user
  set -- setpriv --reuid "$user" --regid "$(id -g "$user")" --clear-groups
fi
"$@" podman --root "$PWD/data" --runroot /run/user/containers system service --time 0 "unix://$PWD/docker.sock" &
service=$!
# Without root, Podman leaves a process behind that holds its namespaces.
trap 'kill "$service" $(cat /run/user/libpod/tmp/pause.pid 2>/dev/null); wait' TERM
wait
