#!/bin/bash
# Runs the skerry command as a container's first process. Sandboxes end with the container, so a
# server saves them when it is stopped. Meanwhile Bash reaps the processes that they leave.
[ "${1:-}" = serve ] || exec skerry "$@"

skerry "$@" &
server=$!
trap 'skerry node shutdown; kill $server 2>/dev/null' TERM INT
wait $server || wait $server # a signal ends the first wait
