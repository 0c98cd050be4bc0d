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

# Root's global packages go where Debian's npm puts them.
printf 'prefix=/usr/local\nglobalconfig=/etc/npmrc\nupdate-notifier=false\n' >/usr/local/lib/node_modules/npm/npmrc
# Like pip, `npm install --global` then needs no sudo.
echo 'prefix=/home/user/.local' >/home/user/.npmrc
chown user:user /home/user/.npmrc

# Manual pages are left out, but some packages, such as Java's, fail unless they can link to theirs.
seq -f /usr/share/man/man%g 8 | xargs mkdir -p

# Any user may mount with allow_other.
echo user_allow_other >>/etc/fuse.conf

# Plots take Chinese, Japanese and Korean from the second font. Only a setting
# in this file outlasts rcdefaults() and the style "default".
defaults=$(echo /usr/local/lib/python3*/dist-packages/matplotlib/mpl-data/matplotlibrc)
sed -i 's/^#font.family: .*/#font.family: sans-serif, Noto Sans CJK JP/' "$defaults"
grep -q 'Noto Sans CJK' "$defaults"

# Building the font cache takes seconds; the first plot should not pay for it.
setpriv --reuid=user --regid=user --init-groups env HOME=/home/user python3 -c 'import matplotlib.pyplot'

# The guest daemon's own image is mounted here.
mkdir /.skerry
