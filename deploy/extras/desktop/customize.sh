#!/bin/sh
set -eu

# Where E2B's desktop SDK looks for it.
ln -s /usr/share/novnc /opt/noVNC

# The cache of fonts counts only while their folders' times match, and an image may round those.
find /usr/share/fonts /usr/local/share/fonts -type d -exec touch --date="@$(date +%s)" {} +
fc-cache --force --system-only
