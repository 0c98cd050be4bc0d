#!/bin/sh
# Runs inside the new root, once Debian's packages are installed.
set -eu
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

# A sandbox is disposable, so pip may install outside a virtual environment.
rm -f /usr/lib/python3*/EXTERNALLY-MANAGED
pip install --quiet --no-index --no-cache-dir --root-user-action=ignore \
	--find-links /tmp/wheels --requirement /tmp/wheels/requirements.txt
rm -rf /tmp/wheels

useradd --create-home --uid 1000 --shell /bin/bash user
chmod 0440 /etc/sudoers.d/user
chmod 0755 /home/user

# Like pip, `npm install --global` then needs no sudo.
echo 'prefix=/home/user/.local' >/home/user/.npmrc
chown user:user /home/user/.npmrc

# Building the font cache takes seconds; the first plot should not pay for it.
setpriv --reuid=user --regid=user --init-groups env HOME=/home/user python3 -c 'import matplotlib.pyplot'

# The guest daemon's own image is mounted here.
mkdir /.skerry
