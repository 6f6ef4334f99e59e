#!/usr/bin/env bash
# in_chroot.sh ROOT TEST_DATA USER [PACKAGE...]: installs the packages in ROOT, and runs both README
# commands there as that user. It needs a mount namespace of its own, with which its mounts end.
set -euo pipefail
root=$1 user=$3
mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
mount --rbind /sys "$root/sys"
mount --bind -o ro "$2" "$root/home/shared"

inside() {
  chroot "$root" env -i PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 PIP_CERT=/etc/host-certificates.crt "$@"
}

if [ $# -gt 3 ]; then
  inside apt-get -qq update
  inside DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${@:4}" > /dev/null
fi
if [ "$user" != root ]; then
  inside useradd --create-home "$user"
  inside chown -R "$user" /home/skiff
fi
inside runuser -u "$user" -- /home/skiff/build.sh demo
inside runuser -u "$user" -- /home/skiff/build.sh test | tee "$root/test.log"
# The script leaves the Python tests out where it cannot have them.
grep -qE '^[0-9]+ passed' "$root/test.log"
