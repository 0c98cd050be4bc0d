#!/usr/bin/env bash
# Installs IPython into the directory given, for the image of `make gpu-kit`. A deployment is not ready without it.
set -euo pipefail
/usr/bin/python3 -m pip install --quiet --no-compile --root-user-action=ignore --target "$1" ipython==9.19.1
rm -r "$1"/{jedi,parso} # these are large, and only complete names
