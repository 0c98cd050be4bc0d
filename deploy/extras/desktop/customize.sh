#!/bin/sh
set -eu

# Where E2B's desktop SDK looks for it.
ln -s /usr/share/novnc /opt/noVNC
