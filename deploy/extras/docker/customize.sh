#!/bin/sh
# Docker's package has enabled its unit, which is what makes the guest daemon start dockerd.
set -eu

usermod --append --groups docker user

# dockerd is given these, so they are the ones that show its rules.
update-alternatives --quiet --set iptables /usr/sbin/iptables-legacy
update-alternatives --quiet --set ip6tables /usr/sbin/ip6tables-legacy
